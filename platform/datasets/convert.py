"""Conversion of a corpus to another annotation format."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from threatweave.models.common.atomic_write import atomic_write
from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Record
from threatweave.platform.datasets.corpus import Splits
from threatweave.platform.datasets.discovery import UNSPLIT
from threatweave.platform.datasets.formats.brat import write_brat
from threatweave.platform.datasets.formats.doccano import write_doccano
from threatweave.platform.datasets.formats.label_studio import (
    build_labeling_config,
    write_label_studio,
)
from threatweave.platform.datasets.formats.records import write_parquet, write_records


class FormatWriter(NamedTuple):
    """The writer of one format. An empty `suffix` means that it writes a directory."""

    suffix: str
    write: Callable[[Sequence[Record], Path], None]


WRITERS = {
    "records": FormatWriter(".jsonl", write_records),
    "parquet": FormatWriter(".parquet", write_parquet),
    "brat": FormatWriter("", write_brat),
    "doccano": FormatWriter(".jsonl", write_doccano),
    "label-studio": FormatWriter(".json", write_label_studio),
}


def write_splits(splits: Splits, output_format: str, output_path: Path) -> list[Path]:
    """Write `splits` atomically, without overwriting, and return the paths written.

    Unsplit records go to `output_path` itself. Otherwise it is a directory with one entry per
    split.
    """
    writer = WRITERS[output_format]
    is_unsplit = UNSPLIT in splits
    is_single_file = is_unsplit and bool(writer.suffix)
    has_format_suffix = bool(writer.suffix) and output_path.suffix.lower() == writer.suffix
    if is_single_file and not has_format_suffix:
        raise UserError(
            f"--to {output_format} writes one file. Name it {output_path.stem}{writer.suffix}."
        )
    if not is_unsplit and has_format_suffix:
        raise UserError(
            f"The corpus has splits, so the output must be a directory, not {output_path}. "
            "To write one file, pass --split."
        )
    config_path = None
    if output_format == "label-studio":
        config_path = (
            output_path.with_suffix(".xml") if is_unsplit else output_path / "labelling.xml"
        )
    paths = [output_path, config_path] if config_path else [output_path]
    try:
        for path in paths:
            if path.exists() and (is_single_file or not path.is_dir() or any(path.iterdir())):
                raise UserError(f"{path} already exists. Specify a new path.")
        with atomic_write(output_path.resolve()) as temporary_path:
            if is_unsplit:
                writer.write(splits[UNSPLIT], temporary_path)
            else:
                temporary_path.mkdir()
                for split, records in splits.items():
                    writer.write(records, temporary_path / f"{split}{writer.suffix}")
        if config_path:
            all_records = [record for records in splits.values() for record in records]
            config_path.write_text(build_labeling_config(all_records), encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {output_path}: {error.strerror}.") from None
    return paths
