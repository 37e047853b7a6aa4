"""Reader of the inline markup of the bundled, model-written sentences.

Each line is one sentence, and a blank line ends a document. Comma-separated keys expand to every
combination of head and tail:

    {a:Actor APT28} ran {b:Tool Mimikatz} and {c:Tool PsExec}. => a uses b,c
"""

import re
from itertools import batched, product
from pathlib import Path

from threatweave.models.common.text_io import read_text
from threatweave.models.data.records import Entity, Record, Relation

_ENTITY_PATTERN = re.compile(r"\{([a-z]):(\w+) ([^{}]+)\}")


def read_inline_directory(directory: Path) -> list[Record]:
    """Read every .txt file in `directory`, in sorted order."""
    records = []
    for path in sorted(directory.glob("*.txt")):
        for index, block in enumerate(re.split(r"\n\s*\n", read_text(path).strip())):
            records += [parse_line(line, f"{path.stem}/{index}") for line in block.splitlines()]
    return records


def parse_line(line: str, document: str | None = None) -> Record:
    """Parse one sentence of inline markup."""
    marked_text, _, relation_markup = line.partition(" => ")
    text, *fields = _ENTITY_PATTERN.split(marked_text)
    entities: dict[str, Entity] = {}
    for key, label, mention, following_text in batched(fields, 4):  # noqa: B911
        entities[key] = Entity(len(text), len(text) + len(mention), label)
        text += mention + following_text
    keys = list(entities)
    relations = []
    for clause in filter(str.strip, relation_markup.split(";")):
        head_keys, label, tail_keys = clause.split()
        for head, tail in product(head_keys.split(","), tail_keys.split(",")):
            relations.append(Relation(keys.index(head), keys.index(tail), label))
    return Record(
        document=document, text=text, entities=tuple(entities.values()), relations=tuple(relations)
    )
