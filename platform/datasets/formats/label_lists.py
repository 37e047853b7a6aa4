"""Reader of LADDER's parallel JSON arrays: NAME_sentence.json and NAME_label_id.json."""

from collections.abc import Sequence
from pathlib import Path

from threatweave.models.common.errors import UserError
from threatweave.models.common.text_io import read_text
from threatweave.models.data.records import Record
from threatweave.platform.datasets.diagnostics import Diagnostics, SourceLocation
from threatweave.platform.datasets.formats.json_items import iter_json_items
from threatweave.platform.datasets.formats.marked import parse_marked_pair

SENTENCE_FILE_SUFFIX = "_sentence.json"
LABEL_FILE_SUFFIX = "_label_id.json"


def read_label_lists(
    sentence_path: Path, diagnostics: Diagnostics, label_names: Sequence[str] = ()
) -> list[Record]:
    """Read one marked pair per sentence. Without `label_names`, the label ids are the labels."""
    prefix = sentence_path.name.removesuffix(SENTENCE_FILE_SUFFIX)
    label_path = sentence_path.with_name(prefix + LABEL_FILE_SUFFIX)
    sentences = _read_strings(sentence_path, diagnostics)
    label_ids = _read_strings(label_path, diagnostics)
    if len(sentences) != len(label_ids):
        raise UserError(
            f"{sentence_path} has {len(sentences)} sentences, "
            f"but {label_path} has {len(label_ids)} labels."
        )
    records = []
    for position, (sentence, label_id) in enumerate(zip(sentences, label_ids, strict=True), 1):
        label = label_names[int(label_id)] if label_names else label_id
        location = SourceLocation(diagnostics, sentence_path, position, "item")
        records.append(parse_marked_pair(sentence, label, location))
    return records


def _read_strings(path: Path, diagnostics: Diagnostics) -> list[str]:
    return [str(item) for item, _ in iter_json_items(read_text(path), path, diagnostics)]
