"""Selection of the technique classifier that runs beside an extractor."""

import os
from pathlib import Path

from threatweave.models.base.predictor import Predictor
from threatweave.models.bundled import (
    BUNDLED_CLASSIFIER_NAME,
    BUNDLED_MODEL_NAME,
    find_bundled_model,
)
from threatweave.models.common.errors import UserError
from threatweave.models.metadata import read_metadata
from threatweave.models.serialization import load_model
from threatweave.models.techniques.model import TechniqueClassifier
from threatweave.serve.registry.resolver import resolve_model


def find_default_classifier(extractor_directory: Path) -> Path | None:
    """Return the directory of the classifier that comes with an extractor, if there is one.

    Only the bundled extractor gets the bundled classifier: others must load without the hub.
    """
    if extractor_directory == find_bundled_model("extractor"):
        return find_bundled_model(TechniqueClassifier.family)
    directory = extractor_directory / TechniqueClassifier.family
    return directory if directory.is_dir() else None


def load_technique_classifier(
    model: str | os.PathLike[str] | None, extractor_directory: Path
) -> Predictor | None:
    """Load the classifier `model`: a directory, a `models:/` URI, `bundled`, or `off` for none.

    If `model` is None, `THREATWEAVE_TECHNIQUES` is used, or else the extractor's own classifier.
    """
    model = model or os.environ.get("THREATWEAVE_TECHNIQUES")
    model = model or find_default_classifier(extractor_directory)
    if model is None or model == "off":
        return None
    name = BUNDLED_CLASSIFIER_NAME if model == BUNDLED_MODEL_NAME else model
    directory = resolve_model(name).directory
    if (family := read_metadata(directory).family) != TechniqueClassifier.family:
        raise UserError(
            f"The technique classifier {model} has family {family}, "
            f"not {TechniqueClassifier.family}."
        )
    return load_model(directory)
