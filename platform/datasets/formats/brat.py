"""Reader and writer of brat standoff files: the text in NAME.txt, its annotations in NAME.ann."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from pathlib import Path

from pydantic import BaseModel, ValidationError

from threatweave.models.common.errors import UserError, format_validation_errors
from threatweave.models.common.text_io import read_text
from threatweave.models.data.records import Record
from threatweave.platform.datasets.diagnostics import Diagnostics, SourceLocation
from threatweave.platform.datasets.formats.builder import (
    RelationAnnotation,
    SpanAnnotation,
    build_record,
    collect_labels,
)
from threatweave.platform.datasets.formats.offsets import CODE_POINTS, convert_to_code_points

NAME_MAP_FILE = "threatweave-names.json"

_SPAN_PATTERN = re.compile(r"(T\S*)\s+(\S+) (\d+ \d+(?:;\d+ \d+)*)(?:[\t ](.*))?")
_RELATION_PATTERN = re.compile(r"R\S*\s+(\S+) ([^\s:]+):(\S+) ([^\s:]+):(\S+)\s*(?:\t.*)?")
_EVENT_PATTERN = re.compile(r"(E\S*)\s+(\S+:\S+(?: +\S+:\S+)*)\s*")
_EQUIVALENCE_PATTERN = re.compile(r"\*\s+(\S+)((?: \S+){2,})\s*")
_TEXT_LINE_PATTERN = re.compile(r"[^\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")


class _NameMap(BaseModel):
    """The sidecar file for names that brat cannot store."""

    # File stem -> (record id, document).
    records: dict[str, tuple[str | None, str | None]] = {}
    # Sanitized label -> original label.
    labels: dict[str, str] = {}


def read_brat(path: Path, diagnostics: Diagnostics) -> list[Record]:
    """Read the .ann file `path` and its text as one record.

    An event becomes its trigger entity, with a relation to each argument, labelled by its role.
    """
    text = read_text(path.with_suffix(".txt"))
    name_map = _load_name_map(path.parent / NAME_MAP_FILE)
    span_matches: list[tuple[re.Match[str], SourceLocation]] = []
    relations: list[RelationAnnotation] = []
    triggers_by_event: dict[object, str] = {}
    for line_number, line in enumerate(re.split(r"\r\n?|\n", read_text(path)), 1):
        location = SourceLocation(diagnostics, path, line_number)
        if match := _SPAN_PATTERN.fullmatch(line):
            span_matches.append((match, location))
        elif match := _RELATION_PATTERN.fullmatch(line):
            label, head_role, head, tail_role, tail = match.groups()
            if (head_role, tail_role) == ("Arg2", "Arg1"):
                head, tail = tail, head
            relations.append(RelationAnnotation(head, tail, label, location))
        elif match := _EVENT_PATTERN.fullmatch(line):
            event_key, fields = match.groups()
            (_, _, trigger), *arguments = (field.rpartition(":") for field in fields.split())
            triggers_by_event[event_key] = trigger
            for role, _, argument in arguments:
                label = role.rstrip("0123456789")
                relations.append(RelationAnnotation(trigger, argument, label, location))
        elif match := _EQUIVALENCE_PATTERN.fullmatch(line):
            label, members = match.groups()
            for head, tail in combinations(members.split(), 2):
                relations.append(RelationAnnotation(head, tail, label, location))
            if label not in diagnostics.symmetric_labels:
                diagnostics.symmetric_labels.append(label)
        elif re.match(r"[AMN#]\d*\t", line):
            location.add_warning("Ignored, brat attributes, normalizations and notes")
        elif line.strip():
            raise location.make_error(
                "expected a brat annotation such as 'T1<tab>Actor 0 5<tab>APT28'."
            )
    spans = convert_to_code_points(text, _parse_spans(text, span_matches, name_map), CODE_POINTS)
    resolved_relations = [
        relation._replace(
            head=triggers_by_event.get(relation.head, relation.head),
            tail=triggers_by_event.get(relation.tail, relation.tail),
            type=name_map.labels.get(relation.type, relation.type),
        )
        for relation in relations
    ]
    record_id, document = name_map.records.get(path.stem, (path.stem, None))
    return [build_record(text, spans, resolved_relations, record_id, document)]


def _parse_spans(
    text: str, span_matches: Iterable[tuple[re.Match[str], SourceLocation]], name_map: _NameMap
) -> list[SpanAnnotation]:
    spans = []
    for match, location in span_matches:
        key, label, fragments, quote = match.groups()
        offsets = [int(offset) for offset in re.split("[ ;]", fragments)]
        # brat splits a span at line breaks, so fragments separated by whitespace are contiguous.
        gaps = zip(offsets[1:-1:2], offsets[2::2], strict=True)
        if any(text[start:end].strip() or start > end for start, end in gaps):
            location.add_warning("Skipped, discontinuous spans", key)
        else:
            label = name_map.labels.get(label, label)
            spans.append(SpanAnnotation(key, offsets[0], offsets[-1], label, location, quote))
    return spans


def _load_name_map(path: Path) -> _NameMap:
    return _parse_name_map(path, path.stat().st_mtime_ns) if path.is_file() else _NameMap()


@lru_cache(maxsize=1)
def _parse_name_map(path: Path, mtime_ns: int) -> _NameMap:
    """Parse the name map once per directory. `mtime_ns` invalidates the cache."""
    try:
        return _NameMap.model_validate_json(read_text(path))
    except ValidationError as error:
        raise UserError(f"{path} is corrupt: {format_validation_errors(error.errors())}") from None


def write_brat(records: Sequence[Record], directory: Path) -> None:
    """Create `directory` with one file pair per record, a name map and annotation.conf."""
    directory.mkdir()
    entity_labels, relation_labels = collect_labels(records)
    brat_labels = _assign_brat_labels({*entity_labels, *relation_labels})
    name_map = _NameMap(
        labels={sanitized: label for label, sanitized in brat_labels.items() if sanitized != label}
    )
    digit_count = len(str(len(records)))
    for position, record in enumerate(records, 1):
        stem = f"{position:0{digit_count}}-{_sanitize_name(record.id or '')[-60:]}".rstrip("-")
        name_map.records[stem] = (record.id, record.document)
        annotations = "".join(_format_annotations(record, brat_labels))
        (directory / f"{stem}.txt").write_bytes(record.text.encode())
        (directory / f"{stem}.ann").write_bytes(annotations.encode())
    (directory / NAME_MAP_FILE).write_text(json.dumps(name_map.model_dump()), encoding="utf-8")
    config_lines = [
        "[entities]",
        *(brat_labels[label] for label in entity_labels),
        "[relations]",
        *(f"{brat_labels[label]}\tArg1:<ENTITY>, Arg2:<ENTITY>" for label in relation_labels),
        "<OVERLAP>\tArg1:<ENTITY>, Arg2:<ENTITY>, <OVL-TYPE>:<ANY>",
        "[events]",
        "[attributes]\n",
    ]
    (directory / "annotation.conf").write_text("\n".join(config_lines), encoding="utf-8")


def _format_annotations(record: Record, brat_labels: dict[str, str]) -> Iterator[str]:
    for entity_id, entity in enumerate(record.entities, 1):
        fragments = list(_TEXT_LINE_PATTERN.finditer(record.text, entity.start, entity.end))
        offsets = ";".join(f"{fragment.start()} {fragment.end()}" for fragment in fragments)
        offsets = offsets or f"{entity.start} {entity.end}"
        quote = " ".join(fragment[0] for fragment in fragments)
        yield f"T{entity_id}\t{brat_labels[entity.type]} {offsets}\t{quote}\n"
    for relation_id, relation in enumerate(record.relations, 1):
        arguments = f"Arg1:T{relation.head + 1} Arg2:T{relation.tail + 1}"
        yield f"R{relation_id}\t{brat_labels[relation.type]} {arguments}\n"


def _assign_brat_labels(labels: Iterable[str]) -> dict[str, str]:
    """Map `labels` to distinct names that brat allows. A valid label maps to itself."""
    brat_labels: dict[str, str] = {}
    for label in sorted(labels, key=lambda label: (_sanitize_name(label) != label, label)):
        name = _sanitize_name(label) or "_"
        while name in brat_labels.values():
            name += "_"
        brat_labels[label] = name
    return brat_labels


def _sanitize_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
