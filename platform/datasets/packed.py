"""Serialization of a corpus as Arrow tables, which workers share through Ray's object store."""

from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from threatweave.models.data.records import RECORD_ADAPTER, Record
from threatweave.models.metadata import DataProvenance
from threatweave.platform.datasets.builtin.synthetic import select_synthetic_records
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.datasets.formats.records import build_arrow_table


@dataclass(frozen=True)
class PackedCorpus:
    """The train, dev and synthetic records of a corpus as Arrow tables."""

    corpus_without_records: Corpus
    origin: DataProvenance  # the tables drop scores and mention texts, so their hash may differ
    split_tables: dict[str, pa.Table]
    synthetic_table: pa.Table

    @classmethod
    def from_corpus(cls, corpus: Corpus) -> Self:
        """Pack train and dev only, so that no worker can depend on the test split.

        Synthetic records are selected here, on the driver, because their filter needs all splits.
        """
        tables = {split: build_arrow_table(corpus.get_split(split)) for split in ("train", "dev")}
        synthetic_table = build_arrow_table(select_synthetic_records(corpus))
        return cls(replace(corpus, splits={}), corpus.origin, tables, synthetic_table)

    def unpack(self) -> Corpus:
        """Return the worker's copy of the corpus."""
        return replace(
            self.corpus_without_records,
            splits={split: _read_table(table) for split, table in self.split_tables.items()},
            synthetic_records=_read_table(self.synthetic_table),
        )


def _read_table(table: pa.Table) -> list[Record]:
    rows = (row for batch in table.to_batches() for row in batch.to_pylist())
    return [RECORD_ADAPTER.validate_python(row) for row in rows]
