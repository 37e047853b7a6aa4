"""Logging a model directory as an MLflow model, with its signature, example and environment."""

import tempfile
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threatweave.models.data.records import Record
from threatweave.serve.registry.client import get_mlflow_client

if TYPE_CHECKING:
    from mlflow.models import ModelSignature

ARTIFACT_PATH = "model"
_PINNED_PACKAGES = ("threatweave", "torch", "transformers", "tokenizers")
# Classifiers need the entities, and other families ignore them.
_INPUT_EXAMPLE = [
    {
        "text": "APT28 used X-Agent.",
        "entities": [
            {"start": 0, "end": 5, "type": "Actor"},
            {"start": 11, "end": 18, "type": "Malware"},
        ],
    }
]


def log_mlflow_model(model_directory: Path, run_id: str) -> None:
    """Log `model_directory` as the run's `model` artifact, with the pyfunc flavor.

    The model is neither loaded nor passed as `data_path`, which would copy it once more and move
    it into a subdirectory. The artifact therefore remains a Threatweave model directory.
    """
    client = get_mlflow_client()
    import mlflow.pyfunc
    from mlflow.models import Model

    # A local version such as "+cu130" is not installable from PyPI.
    requirements = [f"{name}=={version(name).partition('+')[0]}" for name in _PINNED_PACKAGES]
    client.log_artifacts(run_id, str(model_directory), ARTIFACT_PATH)
    with tempfile.TemporaryDirectory() as directory:
        mlflow_model = mlflow.pyfunc.save_model(
            directory,
            loader_module="threatweave.serve.pyfunc",
            mlflow_model=Model(ARTIFACT_PATH, run_id),
            signature=_build_signature(),
            input_example=_INPUT_EXAMPLE,
            pip_requirements=requirements,
        )
        files = filter(Path.is_file, model_directory.rglob("*"))
        mlflow_model.model_size_bytes += sum(path.stat().st_size for path in files)
        mlflow_model.save(str(Path(directory) / "MLmodel"))
        client.log_artifacts(run_id, directory, ARTIFACT_PATH)


def _build_signature() -> ModelSignature:
    """Describe records. MLflow enforces only the inputs, and `Record` validates their contents."""
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, Array, ColSpec, Object, Property, Schema

    def describe_objects(**property_types: str) -> Array:
        return Array(Object([Property(name, dtype) for name, dtype in property_types.items()]))

    # MLflow converts a list of strings to a DataFrame whose only column is named 0.
    input_types: dict[Any, Any] = {0: "string", "text": "string"}
    input_types |= {field.name: AnyType() for field in fields(Record) if field.name != "text"}
    # With an array column, MLflow converts a single dict to one row instead of to columns.
    input_types["blocks"] = describe_objects(start="long", end="long", kind="string")
    entities = describe_objects(start="long", end="long", type="string", score="double")
    relations = describe_objects(head="long", tail="long", type="string", score="double")
    return ModelSignature(
        Schema([ColSpec(dtype, name, required=False) for name, dtype in input_types.items()]),
        Schema(
            [
                ColSpec("string", "text"),
                ColSpec(entities, "entities"),
                ColSpec(relations, "relations"),
            ]
        ),
    )
