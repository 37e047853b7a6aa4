"""The training loss of the technique classifier."""

import torch
from torch import Tensor
from torch.nn import functional


def compute_multilabel_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return each sentence's weighted binary cross-entropy plus a ranking loss.

    The ranking loss is the softmax cross-entropy of each positive label against all negative
    ones. It gives rare labels a gradient while their probabilities are still near zero.
    The arguments have shape [..., sentences, labels], and the result [..., sentences].
    """
    binary_loss = functional.softplus(logits) - targets * logits
    log_negative_weights = (weights * (1 - targets)).clamp(min=1e-9).log()
    negative_logit = torch.logsumexp(logits + log_negative_weights, dim=-1, keepdim=True)
    ranking_loss = targets * functional.softplus(negative_logit - logits)
    return (weights * (binary_loss + ranking_loss)).sum(dim=-1)
