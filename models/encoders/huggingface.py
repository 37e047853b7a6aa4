"""All use of `transformers`. Import this module lazily, because that library loads in seconds."""

import json
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoTokenizer, PretrainedConfig, PreTrainedModel
from transformers.utils import logging

from threatweave.models.common.errors import UserError
from threatweave.models.encoders.hub import limit_hub_timeout


def load_pretrained_encoder(name: str) -> tuple[PreTrainedModel, dict[str, Any], Tokenizer]:
    """Load a model, its config and its tokenizer, downloading them only if they are not local."""
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    limit_hub_timeout()
    try:
        try:
            return _load_encoder(name, local_files_only=True)
        except OSError, ValueError:
            return _load_encoder(name, local_files_only=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot load the encoder '{name}': {str(error).splitlines()[0]} "
            "To use a local copy, pass --set encoder=DIRECTORY."
        ) from error


def _load_encoder(
    name: str, local_files_only: bool
) -> tuple[PreTrainedModel, dict[str, Any], Tokenizer]:
    _check_architecture(name, AutoConfig.from_pretrained(name, local_files_only=local_files_only))
    tokenizer = AutoTokenizer.from_pretrained(name, local_files_only=local_files_only)
    # A tokenizer loads even without its files, and then maps every word to the unknown token.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise OSError("its tokenizer's files are missing.")
    model = AutoModel.from_pretrained(name, local_files_only=local_files_only, dtype=torch.float32)
    config = json.loads(model.config.to_json_string())
    return _remove_pooler(model), config, tokenizer.backend_tokenizer


def _check_architecture(name: str, config: PretrainedConfig) -> None:
    """Raise `UserError` unless `config` describes a text encoder with a maximum input length."""
    if getattr(config, "is_encoder_decoder", False):
        reason = "it is an encoder-decoder model"
    elif not hasattr(config, "vocab_size") or not hasattr(config, "hidden_size"):
        reason = "it is not a text-only model"
    elif getattr(config, "max_position_embeddings", 1) < 1:
        reason = "it has no maximum sequence length"
    else:
        return
    raise UserError(
        f"Cannot use '{name}' (model_type={config.model_type}) as an encoder: {reason}. "
        "Use an encoder-only model, such as BERT, RoBERTa or ModernBERT."
    )


def build_encoder_from_config(config: dict[str, Any]) -> PreTrainedModel:
    """Build a randomly initialized model from the contents of its `config.json`."""
    model_config = AutoConfig.for_model(**config)
    model = AutoModel.from_config(model_config, dtype=torch.float32, trust_remote_code=False)
    return _remove_pooler(model)


def _remove_pooler(model: PreTrainedModel) -> PreTrainedModel:
    if hasattr(model, "pooler"):
        model.pooler = None  # type: ignore[assignment]  # unused, so it would get no gradient
    return model
