"""JSON Lines of predicted records, each with its gold annotations under the key `gold`."""

import json
from collections.abc import Sequence

from threatweave.models.data.records import RECORD_ADAPTER, Record

_ANNOTATION_KEYS = ("entities", "relations", "inferred_relations")


def format_predictions(gold: Sequence[Record], predicted: Sequence[Record]) -> str:
    """Return one line per record. Readers of records ignore `gold`, and get the predictions."""
    lines = []
    for gold_record, predicted_record in zip(gold, predicted, strict=True):
        gold_fields = gold_record.to_json()
        annotations = {key: gold_fields[key] for key in _ANNOTATION_KEYS if key in gold_fields}
        lines.append(json.dumps(predicted_record.to_json() | {"gold": annotations}) + "\n")
    return "".join(lines)


def parse_predictions(text: str) -> tuple[list[Record], list[Record]]:
    """Return the gold and the predicted records in the output of `format_predictions`."""
    gold, predicted = [], []
    for fields in map(json.loads, text.splitlines()):
        predicted.append(RECORD_ADAPTER.validate_python(fields))
        shared_fields = {key: fields[key] for key in fields.keys() - _ANNOTATION_KEYS}
        gold.append(RECORD_ADAPTER.validate_python(shared_fields | fields["gold"]))
    return gold, predicted
