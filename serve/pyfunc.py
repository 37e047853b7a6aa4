"""The loader module that `mlflow.pyfunc.load_model` uses for registered models."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from threatweave.models.common.errors import UserError, format_validation_errors
from threatweave.models.data.entity_markers import parse_entity_markers
from threatweave.models.data.records import RECORD_ADAPTER, Record
from threatweave.serve.extractor import Extractor
from threatweave.serve.registry.resolver import ResolvedModel


class PyfuncModel:
    """Adapts an `Extractor` to MLflow's `python_function` flavor."""

    def __init__(self, directory: Path) -> None:
        self.extractor = Extractor(ResolvedModel(str(directory), directory))

    def predict(self, model_input: Any) -> list[dict[str, Any]]:
        """Return one record per input: a text, a record, a list of either, or a DataFrame."""
        if hasattr(model_input, "columns"):
            model_input = [_convert_row(row) for row in model_input.to_dict("records")]
        items = [model_input] if isinstance(model_input, str | dict) else model_input
        predictions = self.extractor.extract_records([self._parse_record(item) for item in items])
        return [record.to_json() for record in predictions]

    def _parse_record(self, item: object) -> Record:
        fields = {"text": item} if isinstance(item, str) else item
        try:
            record = RECORD_ADAPTER.validate_python(fields)
        except ValidationError as error:
            raise UserError(format_validation_errors(error.errors())) from None
        if self.extractor.model.predicts_entities or record.entities:
            return record
        return replace(parse_entity_markers(record.text), tlp=record.tlp)


def _convert_row(row: dict[Any, Any]) -> dict[str, Any]:
    """Convert a DataFrame row to record fields. Column 0 holds the texts of a list of strings."""
    from pandas import isna

    fields = {key or "text": value for key, value in row.items() if isna(value) is not True}
    # pandas converts an integer column with missing values, such as `id`, to floats.
    return {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in fields.items()
    }


def _load_pyfunc(path: str) -> PyfuncModel:
    return PyfuncModel(Path(path))
