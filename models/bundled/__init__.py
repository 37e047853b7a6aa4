"""The trained models that ship in the package, one subdirectory each."""

import os
from pathlib import Path

from threatweave.models.metadata import METADATA_FILE

BUNDLED_MODEL_NAME = "bundled"
BUNDLED_CLASSIFIER_NAME = "bundled/techniques"


def find_bundled_model(family: str) -> Path | None:
    """Return the directory of the bundled model of `family`, or None if it is not installed.

    `THREATWEAVE_BUNDLED_MODELS` names a directory to use instead of this package's.
    """
    root = os.environ.get("THREATWEAVE_BUNDLED_MODELS") or Path(__file__).parent
    directory = Path(root, family).resolve()
    return directory if (directory / METADATA_FILE).is_file() else None
