"""The AdamW optimizer and its learning rate schedule."""

from typing import Any

import torch

from threatweave.models.base.trainable_model import TrainableModel
from threatweave.platform.training.config import TrainingSettings

_HALVING_COUNT = 4  # over the full training run, with decay="halving"
_PEAK_LEARNING_RATE_KEY = "peak"  # a parameter group key, which checkpoints store


def build_optimizer(
    model: TrainableModel[Any, Any], settings: TrainingSettings
) -> torch.optim.Optimizer:
    """Build AdamW with one learning rate for the pretrained encoder and one for the head.

    Weight decay applies only to matrices, not to biases or normalization parameters.
    """
    pretrained = set(model.encoder.model.parameters())
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    encoder_parameters = [parameter for parameter in trainable if parameter in pretrained]
    head_parameters = [parameter for parameter in trainable if parameter not in pretrained]
    parameter_groups: list[dict[str, Any]] = []
    for parameters, learning_rate in (
        (encoder_parameters, settings.encoder_rate),
        (head_parameters, settings.head_rate),
    ):
        matrices = [parameter for parameter in parameters if parameter.ndim > 1]
        vectors = [parameter for parameter in parameters if parameter.ndim <= 1]
        peak = {_PEAK_LEARNING_RATE_KEY: learning_rate}
        parameter_groups.append({"params": matrices, "weight_decay": settings.weight_decay, **peak})
        parameter_groups.append({"params": vectors, "weight_decay": 0.0, **peak})
    return torch.optim.AdamW(parameter_groups, fused=True)


def set_learning_rates(
    optimizer: torch.optim.Optimizer, settings: TrainingSettings, progress: float
) -> None:
    """Set each group's learning rate for `progress`, the completed fraction of training.

    The schedule does not count steps, because sampling varies the number of steps per epoch.
    """
    if progress < settings.warmup:
        factor = progress / settings.warmup
    elif settings.decay == "linear":
        factor = (1 - progress) / (1 - settings.warmup)
    else:
        factor = 0.5 ** int(progress * (_HALVING_COUNT + 1))
    for group in optimizer.param_groups:
        group["lr"] = group[_PEAK_LEARNING_RATE_KEY] * factor


def get_learning_rates(optimizer: torch.optim.Optimizer) -> dict[str, float]:
    """Return the current learning rates of the encoder and the head."""
    return {"encoder": optimizer.param_groups[0]["lr"], "head": optimizer.param_groups[-1]["lr"]}
