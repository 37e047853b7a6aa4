"""Validated run configurations, built from a family, a preset and `key=value` overrides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field

from threatweave.models.common.config import ModelSettings, Settings, make_unknown_setting_error
from threatweave.models.common.errors import make_unknown_name_error
from threatweave.models.registry import ENSEMBLE_FAMILIES, TRAINABLE_FAMILIES, find_builtin_base

AUTO_PRESET = "auto"  # GPU_PRESET if a GPU is available, otherwise DEFAULT_PRESET
DEFAULT_PRESET = "cpu"
GPU_PRESET = "best"
PRESETS = yaml.safe_load(Path(__file__).with_name("presets.yaml").read_bytes())


class TrainingSettings(Settings):
    """The optimization and data settings of every family. See docs/settings.md."""

    epochs: int = Field(ge=1)
    batch_pieces: int = Field(512, ge=1)  # batch size in tokens, including padding
    gradient_accumulation_steps: int = Field(1, ge=1)  # batches per optimizer step
    early_stopping_epochs: int = Field(0, ge=0)  # epochs without a better dev F1; 0 disables it
    encoder_rate: float = Field(gt=0)  # peak learning rate of the pretrained encoder
    head_rate: float = Field(gt=0)  # peak learning rate of all other parameters
    warmup: float = Field(0.1, ge=0, lt=1)  # fraction of training
    decay: Literal["linear", "halving"] = "linear"
    train_vocabulary: bool = True  # False freezes the token embeddings
    weight_decay: float = Field(0.01, ge=0)
    swap_names: float = Field(0.0, ge=0, le=1)  # entity replacement probability
    written_share: float = Field(0.0, ge=0, le=1)  # fraction of the synthetic documents
    synthetic_reports: bool = False  # whether to add the model-written whole reports
    train_share: float = Field(1.0, gt=0, le=1)  # fraction of the training documents
    cuda_graphs: bool = False  # on a GPU, replay the encoder's passes as CUDA graphs
    seed: int = Field(0, ge=0, lt=2**31)
    start_from: str = ""  # the warm-start model directory; set only by --from


@dataclass(frozen=True)
class RunConfig:
    """The complete configuration for training one model."""

    family: str
    model: ModelSettings
    training: TrainingSettings

    def to_dict(self) -> dict[str, Any]:
        """Return the model and training settings as one flat dict."""
        return self.model.model_dump() | self.training.model_dump()

    def with_values(self, values: Mapping[str, Any]) -> RunConfig:
        """Return a validated copy in which `values` replace the current settings."""
        return parse_config(self.family, self.to_dict() | dict(values))


def build_configs(family: str, preset: str, overrides: Mapping[str, Any]) -> list[RunConfig]:
    """Return one config for each trainable member of `family`.

    In `overrides`, `key` applies to every member that has it, and `member.key` to one member.
    """
    known_families = TRAINABLE_FAMILIES.keys() | ENSEMBLE_FAMILIES.keys()
    if family not in known_families:
        raise make_unknown_name_error("family", family, known_families)
    if preset not in PRESETS:
        raise make_unknown_name_error("preset", preset, PRESETS)
    members = ENSEMBLE_FAMILIES.get(family, (family,))
    _check_override_keys(family, members, overrides)
    configs = []
    for member in members:
        values = _get_preset_values(preset, member)
        for key in get_setting_keys(member):
            if f"{member}.{key}" in overrides:
                values[key] = overrides[f"{member}.{key}"]
            elif key in overrides:
                values[key] = overrides[key]
        configs.append(parse_config(member, values))
    return configs


def flatten_configs(configs: Sequence[RunConfig]) -> dict[str, Any]:
    """Return the overrides from which `build_configs` rebuilds `configs` under any preset."""
    return {
        f"{config.family}.{key}" if len(configs) > 1 else key: value
        for config in configs
        for key, value in config.to_dict().items()
        if key in get_setting_keys(config.family)
    }


def drop_overridden(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` without the keys in `overrides`, where `key` also covers `member.key`."""
    return {
        key: value
        for key, value in values.items()
        if key not in overrides and key.rpartition(".")[2] not in overrides
    }


def get_setting_keys(family: str) -> set[str]:
    """Return the keys that `--set` accepts for the trainable `family`."""
    model_keys = TRAINABLE_FAMILIES[family].settings_type.model_fields
    return {*model_keys, *TrainingSettings.model_fields} - {"start_from"}


def parse_config(family: str, values: Mapping[str, Any]) -> RunConfig:
    """Validate the flat dict `values` as the model and training settings of `family`."""
    training_keys = TrainingSettings.model_fields
    training_values = {key: value for key, value in values.items() if key in training_keys}
    model_values = {key: value for key, value in values.items() if key not in training_keys}
    model_settings = TRAINABLE_FAMILIES[family].settings_type.parse(model_values)
    return RunConfig(family, model_settings, TrainingSettings.parse(training_values))


def _get_preset_values(preset: str, family: str) -> dict[str, Any]:
    """Return the values of `preset`. A user's family takes those of the closest built-in one."""
    if family in PRESETS[preset]:
        return dict(PRESETS[preset][family])
    fallback = "hdim-jer" if TRAINABLE_FAMILIES[family].predicts_entities else "r-bert"
    values = PRESETS[preset][find_builtin_base(family) or fallback]
    return {key: value for key, value in values.items() if key in get_setting_keys(family)}


def _check_override_keys(family: str, members: Sequence[str], overrides: Mapping[str, Any]) -> None:
    all_keys = {key for member in members for key in get_setting_keys(member)}
    for qualified_key in overrides:
        member, _, key = qualified_key.rpartition(".")
        if member and member not in members:
            raise make_unknown_name_error(f"member of {family}", member, members)
        known_keys = get_setting_keys(member) if member else all_keys
        if key not in known_keys:
            raise make_unknown_setting_error(key, known_keys)
