"""The split of a model with adapters into its trained tensors and its pretrained encoder."""

from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor

from threatweave.models.base.trainable_model import TrainableModel
from threatweave.models.common.errors import UserError
from threatweave.models.encoders.encoder import REVISION_KEY
from threatweave.models.encoders.hub import fetch_encoder_file, read_pretrained_weights

_ENCODER_PREFIX = "encoder.model."
_TOKENIZER_PROBE = "APT28 used X-Agent (CVE-2017-0144) against Société Générale's 東京 office."


def get_adapter_state(model: TrainableModel[Any, Any]) -> dict[str, Tensor]:
    """Return the trained tensors in float16, after checking that the rest can be restored."""
    if not model.settings.adapter_rank:
        raise UserError(
            f"Cannot export the adapters of {model.family}: it was trained with adapter_rank=0."
        )
    if not _matches_pretrained_encoder(model):
        raise UserError(
            f"Cannot export the adapters of {model.family}: its frozen weights or tokenizer differ "
            f"from those of {model.settings.encoder}. This happens if --from changed adapter_rank."
        )
    return {
        name: tensor.half() if tensor.is_floating_point() else tensor
        for name, tensor in model.get_trained_state().items()
    }


def read_frozen_state(model: TrainableModel[Any, Any]) -> dict[str, Tensor]:
    """Read the frozen entries of the state dict of `model` from its pretrained encoder."""
    frozen_keys = {
        name
        for name, parameter in model.encoder.model.named_parameters()
        if not parameter.requires_grad
    }
    revision = model.encoder.config[REVISION_KEY]
    weights = read_pretrained_weights(model.settings.encoder, revision, frozen_keys)
    return {_ENCODER_PREFIX + name: tensor for name, tensor in weights.items()}


def _matches_pretrained_encoder(model: TrainableModel[Any, Any]) -> bool:
    encoder = model.encoder
    if REVISION_KEY not in encoder.config:  # it started from a model of format 3 or earlier
        return False
    revision = encoder.config[REVISION_KEY]
    tokenizer_path = fetch_encoder_file(model.settings.encoder, revision, "tokenizer.json")
    tokenizer = Tokenizer.from_file(str(tokenizer_path))
    tokenizer.no_padding()
    if tokenizer.encode(_TOKENIZER_PROBE).ids != encoder.tokenizer.encode(_TOKENIZER_PROBE).ids:
        return False
    state_dict = model.state_dict()
    return all(
        torch.equal(tensor, state_dict[name].cpu())
        for name, tensor in read_frozen_state(model).items()
    )
