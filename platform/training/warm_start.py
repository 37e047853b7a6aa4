"""Configuration of a warm start from a trained model, whose labels may differ from the corpus's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from threatweave.models.common.errors import UserError
from threatweave.models.metadata import read_metadata
from threatweave.models.registry import get_family_class
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.training.config import RunConfig

_ENCODER_SETTING_KEYS = ("encoder", "contextual", "word_shapes")


def configure_warm_start(
    model_directory: Path,
    configs: Sequence[RunConfig],
    overrides: Mapping[str, Any],
    corpus: Corpus,
) -> tuple[list[RunConfig], Corpus]:
    """Return `configs` and `corpus`, updated to start from the model in `model_directory`.

    Each config inherits the settings of the member of its family, except those in `overrides`.
    If the model has no such member, it inherits only the first member's encoder settings.
    """
    metadata = read_metadata(model_directory)
    member_directories = _find_member_directories(model_directory)
    first_member_directory = next(iter(member_directories.values()))
    new_configs = [
        _inherit_settings(
            config, member_directories.get(config.family, first_member_directory), overrides
        )
        for config in configs
    ]
    provenance = metadata.trained_on
    description = f"started from a model of {provenance.corpus}"
    if provenance.note and provenance.note != corpus.description:
        description += f": {provenance.note}"
    if corpus.description:
        description = f"{corpus.description}; {description}"
    return new_configs, replace(corpus, description=description, inherited_schema=metadata.labels)


def _inherit_settings(
    config: RunConfig, source_directory: Path, overrides: Mapping[str, Any]
) -> RunConfig:
    metadata = read_metadata(source_directory)
    # Parse the stored settings, so that a missing key gets its default, not the preset's value.
    settings_type = get_family_class(metadata.family).settings_type
    saved_values = settings_type.parse(metadata.settings).model_dump()
    if metadata.family != config.family:
        saved_values = {key: saved_values[key] for key in _ENCODER_SETTING_KEYS}
    inherited_values = {}
    for key, saved_value in saved_values.items():
        if key not in overrides and f"{config.family}.{key}" not in overrides:
            inherited_values[key] = saved_value
        elif key in _ENCODER_SETTING_KEYS and (value := config.to_dict()[key]) != saved_value:
            raise UserError(
                f"Cannot set {key}={value} with --from: the model's encoder has "
                f"{key}={saved_value}."
            )
    return config.with_values(inherited_values | {"start_from": str(source_directory)})


def _find_member_directories(model_directory: Path) -> dict[str, Path]:
    """Return the directory of each trainable member by family, descending into ensembles."""
    metadata = read_metadata(model_directory)
    if not metadata.members:
        return {metadata.family: model_directory}
    directories = {}
    for member in metadata.members:
        directories.update(_find_member_directories(model_directory / member))
    return directories
