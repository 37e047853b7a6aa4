"""The schema of `model.json`, which describes the contents of a model directory."""

import json
from pathlib import Path
from typing import Any

from pydantic import Field

from threatweave.models.common.config import Settings
from threatweave.models.common.errors import UserError
from threatweave.models.data.schema import Schema
from threatweave.models.evaluation.calibration import Calibration

FORMAT_VERSION = 4
METADATA_FILE = "model.json"


class DataProvenance(Settings):
    """The corpus that a model was trained on."""

    corpus: str
    data_hash: str
    note: str = ""


class ModelMetadata(Settings):
    """The contents of `model.json`, whose keys are these field names."""

    format_version: int = FORMAT_VERSION
    family: str
    trained_on: DataProvenance
    settings: dict[str, Any]
    labels: Schema
    members: tuple[str, ...] = ()  # an ensemble's subdirectories, named after their families
    int8: bool = False  # since format 2
    calibration: Calibration = Calibration()  # since format 2
    fixed_scales: bool = False  # whether int8 activation scales are static; since format 3
    int8_weight_bits: int = Field(8, ge=7, le=8)  # 8 requires AVX-512 VNNI; since format 4
    # Whether the tokenizer and frozen weights are omitted, to be read from the hub; since format 4.
    adapters_only: bool = False

    def format_summary(self, name: str) -> str:
        """Return one line with the model's `name`, family and training corpus."""
        note = f" ({self.trained_on.note})" if self.trained_on.note else ""
        return f"{name}, {self.family} trained on {self.trained_on.corpus}{note}"


def read_metadata(directory: Path) -> ModelMetadata:
    """Read `model.json`, raising `UserError` if it is missing, corrupt or of a newer format."""
    path = directory / METADATA_FILE
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{directory} has model format {fields['format_version']}, and this Threatweave "
                f"reads up to {FORMAT_VERSION}. Upgrade Threatweave."
            )
        return ModelMetadata.model_validate(fields)
    except OSError:
        raise UserError(
            f"{directory} is not a model directory: it has no readable {METADATA_FILE}."
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is corrupt: {error}") from None
