"""Typed, immutable settings that reject unknown keys."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from threatweave.models.common.errors import (
    UserError,
    format_validation_errors,
    make_unknown_name_error,
)

# The names that other libraries use for each setting. They are suggested, never accepted.
_SYNONYMS_BY_KEY = {
    "encoder_rate": ("learning_rate", "lr", "encoder_learning_rate", "encoder_lr"),
    "head_rate": ("learning_rate", "lr", "head_learning_rate", "head_lr"),
    "width": ("hidden_size", "hidden_dim", "d_model"),
    "lstm_width": ("lstm_hidden_size", "lstm_size"),
    "batch_pieces": ("batch_size", "batch_tokens", "max_tokens", "per_device_train_batch_size"),
    "epochs": ("num_epochs", "max_epochs", "num_train_epochs"),
    "warmup": ("warmup_ratio", "warmup_steps"),
    "decay": ("scheduler", "lr_scheduler", "lr_scheduler_type", "lr_decay"),
    "dropout": ("dropout_rate", "dropout_prob"),
    "encoder": ("model", "model_name", "model_name_or_path", "pretrained_model", "backbone"),
    "adapter_rank": ("lora_rank", "lora_r", "lora"),
    "train_vocabulary": ("train_embeddings", "freeze_embeddings"),
    "swap_names": ("augmentation", "entity_replacement"),
    "written_share": ("synthetic_fraction", "synthetic_data"),
    "train_share": ("train_fraction", "train_size"),
    "context": ("context_tokens", "context_length", "window_size"),
    "heads": ("num_heads", "num_attention_heads"),
    "seed": ("random_seed", "random_state"),
}


def make_unknown_setting_error(key: str, known_keys: Iterable[str]) -> UserError:
    """Return an error that suggests the `known_keys` closest to `key` in meaning or spelling."""
    keys_by_name = {known_key: [known_key] for known_key in sorted(known_keys)}
    choices = list(keys_by_name)
    for known_key in choices:
        for synonym in _SYNONYMS_BY_KEY.get(known_key, ()):
            keys_by_name.setdefault(synonym, []).append(known_key)
    normalized_key = key.lower().replace("-", "_")
    matches = get_close_matches(normalized_key, keys_by_name, n=1, cutoff=0.8)
    suggestions = keys_by_name[matches[0]] if matches else []
    return make_unknown_name_error("setting", key, choices, suggestions)


class Settings(BaseModel):
    """A frozen pydantic model that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, raising `UserError` for an unknown key or an invalid value."""
        for key in values:
            if key not in cls.model_fields:
                raise make_unknown_setting_error(str(key), cls.model_fields)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(format_validation_errors(error.errors())) from None


class ModelSettings(Settings):
    """The hyperparameters that every model family has, saved with the model."""

    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    adapter_rank: int = Field(0, ge=0, le=256)  # 0 fine-tunes all of the encoder's weights
    contextual: bool = True  # if false, only the encoder's token embeddings are used
    word_shapes: bool = True  # add case, digit and spacing embeddings to the encoder's input
    width: int = Field(256, ge=16)  # hidden size of the layers above the encoder
    dropout: float = Field(0.1, ge=0, lt=1)
