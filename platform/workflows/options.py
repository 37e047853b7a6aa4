"""The options of `train` and `sweep`, which are the same in flags, Python and `--config` files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, Field, ValidationError

from threatweave.models.common.config import Settings
from threatweave.models.common.errors import (
    UserError,
    format_validation_errors,
    make_unknown_name_error,
)
from threatweave.models.common.text_io import read_text

type PathLike = str | os.PathLike[str]


def normalize_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `overrides` as JSON scalars, with local encoder paths made absolute for workers."""
    normalized = {}
    for key, value in overrides.items():
        if value is not None and type(value) not in (bool, int, float):
            value = str(value)
            if key.endswith("encoder") and value and (path := Path(value).expanduser()).exists():
                value = str(path.resolve())
        normalized[key] = value
    return normalized


def _convert_path(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _wrap_in_list(value: object) -> object:
    return [value] if isinstance(value, str | os.PathLike) else value


_Location = Annotated[str, BeforeValidator(_convert_path)]
_Locations = Annotated[list[_Location], BeforeValidator(_wrap_in_list)]


class CommandOptions(Settings):
    """The options of both commands. None means unspecified, which `resume` relies on."""

    data: _Location | None = None
    schema_path: _Location | None = Field(None, alias="schema")
    preset: str | None = None
    seeds: int | None = Field(None, ge=1)
    overrides: dict[str, Any] = Field({}, alias="set")
    code: _Locations = Field([])
    resume: str | None = None
    workers: int = Field(1, ge=1)
    cpus: int | None = Field(None, ge=1)
    gpus: float | None = Field(None, ge=0)

    @classmethod
    def load(cls, config_path: PathLike | None, arguments: Mapping[str, Any]) -> Self:
        """Merge the `arguments` that are not None over the YAML file at `config_path`."""
        fields = _read_config(Path(config_path).expanduser()) if config_path else {}
        known_keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in fields:
            if key not in known_keys:
                raise make_unknown_name_error(f"key in {config_path}", str(key), known_keys)
        specified = {key: value for key, value in arguments.items() if value is not None}
        try:
            stored = cls.model_validate(fields)
            options = cls.model_validate(fields | specified)
        except ValidationError as error:
            raise UserError(format_validation_errors(error.errors())) from None
        # `key` on the command line also replaces `member.key` in the file.
        overrides = {
            key: value
            for key, value in stored.overrides.items()
            if key.rpartition(".")[2] not in specified.get("set", {})
        }
        overrides = normalize_overrides(overrides | options.overrides)
        return options.model_copy(update={"overrides": overrides})


class TrainOptions(CommandOptions):
    """The options of `train`."""

    family: str | None = None
    output_directory: _Location | None = Field(None, alias="out")
    source_model: _Location | None = Field(None, alias="from")


class SweepOptions(CommandOptions):
    """The options of `sweep`."""

    spaces: _Locations = Field([])
    trials: int | None = Field(None, ge=1)
    minutes: float | None = Field(None, gt=0)
    finalists: int | None = Field(None, ge=1)
    split: Literal["dev", "test"] | None = None


def _read_config(path: Path) -> dict[str, Any]:
    try:
        fields = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(fields, dict):
        raise UserError(f"{path} must be a YAML mapping with keys such as 'data' and 'set'.")
    return fields
