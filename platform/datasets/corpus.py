"""The in-memory representation of a corpus."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from threatweave.models.common.errors import UserError
from threatweave.models.data.attack import Technique
from threatweave.models.data.records import RECORD_ADAPTER, Record
from threatweave.models.data.schema import Schema
from threatweave.models.metadata import DataProvenance
from threatweave.platform.datasets.diagnostics import Diagnostics
from threatweave.platform.datasets.schema_file import SchemaFile

SPLITS = ("train", "dev", "test")

type Splits = dict[str, list[Record]]


@dataclass(frozen=True)
class Corpus:
    """Labelled records by split name, with their label schema and provenance."""

    name: str
    splits: Splits
    description: str = ""
    schema_file: SchemaFile = field(default_factory=SchemaFile)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    # The schema of the warm-start model, whose labels are kept.
    inherited_schema: Schema | None = None
    # Set on a worker's copy, which has no test split to filter them against: see `PackedCorpus`.
    synthetic_records: list[Record] | None = None
    # The ATT&CK catalog, if the entity types are technique ids.
    techniques: tuple[Technique, ...] = ()

    def get_split(self, split: str) -> list[Record]:
        """Return the records of `split`. Raise `UserError` if it is missing or empty."""
        if records := self.splits.get(split):
            return records
        available = ", ".join(name for name, records in self.splits.items() if records)
        message = f"{self.name} has no {split} records. Available splits: {available or 'none'}."
        if split == "train" and self.description:
            message += (
                f" To add training data, run `threatweave data convert {self.name} DIRECTORY`, "
                "put a file named train.* in DIRECTORY, and pass --data DIRECTORY."
            )
        raise UserError(message)

    def list_records(self) -> list[Record]:
        """Return the records of all splits."""
        return [record for records in self.splits.values() for record in records]

    def infer_schema(self, records: Sequence[Record]) -> Schema:
        """Infer a schema from `records`, then apply the inherited schema and the schema file."""
        schema = Schema.from_records(records, self.symmetric)
        schema = schema.model_copy(update={"techniques": self.techniques})
        if self.inherited_schema:
            schema = schema.merge(self.inherited_schema)
        return self.schema_file.apply_constraints(schema)

    @cached_property
    def symmetric(self) -> frozenset[str]:
        """The relation labels that have no direction."""
        inherited_labels = self.inherited_schema.symmetric if self.inherited_schema else ()
        declared_labels = [*self.diagnostics.symmetric_labels, *inherited_labels]
        return self.schema_file.resolve_symmetric_labels(declared_labels)

    @cached_property
    def schema(self) -> Schema:
        """The schema of the train split."""
        return self.infer_schema(self.get_split("train"))

    @cached_property
    def hashes(self) -> dict[str, str]:
        """The content hash of each split."""
        return {split: _hash_records(records) for split, records in self.splits.items()}

    @property
    def origin(self) -> DataProvenance:
        """The provenance to store with a model that is trained on this corpus."""
        return DataProvenance(
            corpus=self.name, data_hash=self.hashes["train"], note=self.description
        )


def group_by_document(records: Sequence[Record]) -> list[list[Record]]:
    """Group consecutive records by `document`. A record without one forms its own group."""
    groups = groupby(enumerate(records), key=lambda indexed: indexed[1].document or indexed[0])
    return [[record for _, record in group] for _, group in groups]


def _hash_records(records: Sequence[Record]) -> str:
    digest = hashlib.sha256()
    for record in records:
        digest.update(RECORD_ADAPTER.dump_json(record, exclude_none=True))
    return digest.hexdigest()[:16]
