"""The format of the bundled whole-report labels: offsets into blocks joined by blank lines."""

from collections.abc import Iterable, Mapping
from typing import Any

from threatweave.models.data.records import Block, BlockKind, Entity, Record, Relation, Span

_BLOCK_SEPARATOR = "\n\n"


def build_report_record(
    name: str, block_texts: Iterable[tuple[BlockKind, str]], labels: Mapping[str, Any]
) -> Record:
    """Return the record of a whole report, from its `(kind, text)` blocks and its `labels`."""
    texts, blocks = [], []
    offset = 0
    for kind, text in block_texts:
        if kind != "paragraph":
            blocks.append(Block(offset, offset + len(text), kind))
        texts.append(text)
        offset += len(text) + len(_BLOCK_SEPARATOR)
    return Record(
        id=name,
        document=name,
        text=_BLOCK_SEPARATOR.join(texts),
        entities=tuple(Entity(*entity) for entity in labels["entities"]),
        relations=tuple(Relation(*relation) for relation in labels["relations"]),
        blocks=tuple(blocks),
        inferred_relations=tuple(
            Relation(head, tail, label, evidence=Span(start, end))
            for head, tail, label, start, end in labels["inferred_relations"]
        ),
    )
