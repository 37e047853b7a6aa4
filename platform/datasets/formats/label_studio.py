"""Reader and writer of Label Studio JSON tasks."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.sax.saxutils import quoteattr

from threatweave.models.data.records import Record
from threatweave.models.data.threat_labels import THREAT_ENTITY_TYPES, THREAT_RELATIONS
from threatweave.platform.datasets.diagnostics import SourceLocation
from threatweave.platform.datasets.formats.builder import (
    RelationAnnotation,
    SpanAnnotation,
    build_record,
    collect_labels,
)
from threatweave.platform.datasets.formats.json_items import JsonItem, get_identifier_fields
from threatweave.platform.datasets.formats.offsets import CODE_POINTS, convert_to_code_points

# Label Studio allows a relation without a label.
DEFAULT_RELATION_LABEL = "related"

# With valueType="url", a task holds the location of an uploaded or cloud-stored file.
_FILE_REFERENCE_PATTERN = re.compile(r"/data/(?:upload|local-files)/.*|[a-z][\w-]*://\S+")


def read_label_studio(task: JsonItem, location: SourceLocation) -> list[Record]:
    """Read one task as one record, or as none if it is cancelled or unannotated."""
    results = _select_results(task, location)
    if results is None:
        location.add_warning("Skipped, tasks that are cancelled or unannotated")
        return []
    spans: list[SpanAnnotation] = []
    relations: list[RelationAnnotation] = []
    for index, result in enumerate(results):
        if "startOffset" in result.get("value", ()):
            raise location.make_error(
                "HyperText and Paragraphs tasks are not read, because their offsets are not in "
                "plain text. Label the text with a <Text> tag."
            )
        if result["type"] == "labels":
            value = result["value"]
            labels = value.get("labels") or []
            if len(labels) != 1:
                location.add_warning("Skipped, extra labels of a span, or spans without a label")
            key, start, end = result.get("id", index), value["start"], value["end"]
            if labels:
                spans.append(
                    SpanAnnotation(key, start, end, labels[0], location, value.get("text"))
                )
        elif result["type"] == "relation":
            relations.extend(_parse_relations(result, location))
        else:
            kind = "Ignored, results that are not text spans or relations"
            location.add_warning(kind, result["type"])
    data = task["data"]
    text = _get_task_text(data, location)
    if _FILE_REFERENCE_PATTERN.fullmatch(text) and any(span.quote != text for span in spans):
        raise location.make_error(
            f"the task holds the file path {text!r} instead of the text that was labelled. "
            "Put the file's content in 'data.text'."
        )
    converted_spans = convert_to_code_points(text, spans, CODE_POINTS)
    record_id = data.get("record_id", task.get("id"))
    return [build_record(text, converted_spans, relations, record_id, data.get("document"))]


def reject_json_min(task: JsonItem, location: SourceLocation) -> list[Record]:
    """Raise `UserError`, because the JSON-MIN export has no relations."""
    raise location.make_error("Label Studio's JSON-MIN omits the relations. Export as JSON.")


def _select_results(task: JsonItem, location: SourceLocation) -> list[JsonItem] | None:
    """Return the results of the ground truth, else the latest annotation or prediction."""
    annotations = task.get("annotations") or task.get("completions") or []
    candidates = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    if len(candidates) > 1:
        location.add_warning("Skipped, all but one annotation of tasks that have several")
    if not annotations:
        # An export may list only the integer ids of its predictions.
        predictions = task.get("predictions") or ()
        candidates = [prediction for prediction in predictions if isinstance(prediction, dict)]
        if candidates:
            location.add_warning("Read as labels, predictions of tasks that have no annotation")
    if not candidates:
        return None
    selected = max(
        reversed(candidates),
        key=lambda item: (bool(item.get("ground_truth")), item.get("updated_at") or ""),
    )
    return list(selected["result"])


def _get_task_text(data: JsonItem, location: SourceLocation) -> str:
    if "text" in data:
        candidates = [data["text"]]
    else:
        candidates = [value for value in data.values() if isinstance(value, str)]
    if len(candidates) != 1:
        raise location.make_error(
            f"cannot detect which of the fields {', '.join(data)} is the text. Name it 'text'."
        )
    text: str = candidates[0]
    return text


def _parse_relations(result: JsonItem, location: SourceLocation) -> Iterator[RelationAnnotation]:
    if not result.get("labels"):
        location.add_warning(f"Labelled '{DEFAULT_RELATION_LABEL}', relations that have no label")
    forward = result["from_id"], result["to_id"]
    backward = result["to_id"], result["from_id"]
    pairs_by_direction = {"left": [backward], "bi": [forward, backward]}
    for label in result.get("labels") or [DEFAULT_RELATION_LABEL]:
        for head, tail in pairs_by_direction.get(result.get("direction", ""), [forward]):
            yield RelationAnnotation(head, tail, label, location)


def write_label_studio(records: Sequence[Record], path: Path) -> None:
    """Write `records` as tasks. Model output, which has scores, is written as predictions."""
    results_key = "predictions" if any(map(_has_scores, records)) else "annotations"
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("[")
        for index, record in enumerate(records):
            task = {
                "data": {"text": record.text} | get_identifier_fields(record),
                results_key: [{"result": _build_results(record)}],
            }
            separator = "," if index else ""
            file.write(f"{separator}\n{json.dumps(task)}")
        file.write("\n]\n")


def _has_scores(record: Record) -> bool:
    return any(entity.score is not None for entity in record.entities) or any(
        relation.score is not None for relation in record.relations
    )


def _build_results(record: Record) -> list[JsonItem]:
    span_results: list[JsonItem] = [
        {
            "id": f"e{index}",
            "from_name": "label",
            "to_name": "text",
            "type": "labels",
            "value": {
                "start": entity.start,
                "end": entity.end,
                "text": record.text[entity.start : entity.end],
                "labels": [entity.type],
            },
        }
        for index, entity in enumerate(record.entities)
    ]
    relation_results: list[JsonItem] = [
        {
            "from_id": f"e{relation.head}",
            "to_id": f"e{relation.tail}",
            "type": "relation",
            "direction": "right",
            "labels": [relation.type],
        }
        for relation in record.relations
    ]
    return span_results + relation_results


def build_labeling_config(records: Sequence[Record]) -> str:
    """Return the XML labeling configuration that Label Studio needs to display the labels."""
    entity_labels, relation_labels = collect_labels(records)
    # An annotator must be able to add the labels that a model missed in these records.
    if {*entity_labels} <= {*THREAT_ENTITY_TYPES} and {*relation_labels} <= {*THREAT_RELATIONS}:
        entity_labels, relation_labels = sorted(THREAT_ENTITY_TYPES), sorted(THREAT_RELATIONS)
    lines = [
        "<View>",
        "  <Relations>",
        *(f"    <Relation value={quoteattr(label)}/>" for label in relation_labels),
        "  </Relations>",
        '  <Labels name="label" toName="text">',
        *(f"    <Label value={quoteattr(label)}/>" for label in entity_labels),
        "  </Labels>",
        '  <Text name="text" value="$text"/>',
        "</View>\n",
    ]
    return "\n".join(lines)
