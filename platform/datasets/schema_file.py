"""The optional schema file, which declares label properties that the data cannot express."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, ValidationError, field_validator

from threatweave.models.common.config import Settings
from threatweave.models.common.errors import UserError, format_validation_errors
from threatweave.models.common.text_io import read_text
from threatweave.models.data.records import Record
from threatweave.models.data.schema import RelationType, Schema

# The undirected relation labels of the threat schema and of both SciERC formats.
DEFAULT_SYMMETRIC_LABELS = frozenset(
    {"alias-of", "related-to", "COMPARE", "CONJUNCTION", "Compare", "Conjunction"}
)
_FILE_NAME_PATTERN = re.compile(r"schema\.(ya?ml|json)|(.*_)?types\.json")


class RelationConstraint(Settings):
    """The declared symmetry and entity types of one relation label."""

    symmetric: bool | None = None
    heads: tuple[str, ...] = ()
    tails: tuple[str, ...] = ()
    # Unused display names, accepted so that SpERT's types.json is a valid schema file.
    short: str = ""
    verbose: str = ""


class SchemaFile(Settings):
    """The parsed content of a schema file."""

    entities: tuple[str, ...] = ()
    relations: dict[str, RelationConstraint] = Field(default_factory=dict)
    no_relation: tuple[str, ...] = ()

    @field_validator("entities", mode="before")
    @classmethod
    def _convert_mapping_to_keys(cls, value: Any) -> Any:
        return list(value) if isinstance(value, dict) else value

    def resolve_symmetric_labels(self, extra_labels: Iterable[str] = ()) -> frozenset[str]:
        """Return the default symmetric labels and `extra_labels`, as overridden by this file."""
        labels = {*DEFAULT_SYMMETRIC_LABELS, *extra_labels}
        for label, constraint in self.relations.items():
            if constraint.symmetric:
                labels.add(label)
            elif constraint.symmetric is False:
                labels.discard(label)
        return frozenset(labels)

    def apply_constraints(self, schema: Schema) -> Schema:
        """Return `schema` with inferred symmetry and entity types replaced by declared ones."""
        relations = []
        for inferred in schema.relations:
            declared = self.relations.get(inferred.name, RelationConstraint())
            symmetric = inferred.symmetric if declared.symmetric is None else declared.symmetric
            heads = declared.heads or inferred.heads
            tails = declared.tails or inferred.tails
            relations.append(RelationType.from_entity_types(inferred.name, symmetric, heads, tails))
        return Schema.parse(schema.model_dump() | {"relations": relations})

    def drop_negative_relations(self, record: Record) -> Record:
        """Return `record` without the relations whose label is in `no_relation`."""
        if not self.no_relation:
            return record
        relations = tuple(
            relation for relation in record.relations if relation.type not in self.no_relation
        )
        return replace(record, relations=relations)

    def collect_labels(self) -> set[str]:
        """Return every entity and relation label in the file."""
        labels = {*self.entities, *self.relations, *self.no_relation}
        for constraint in self.relations.values():
            labels.update(constraint.heads, constraint.tails)
        return labels


def find_schema_file(directory: Path) -> Path | None:
    """Return the schema file in `directory`, if any. Raise `UserError` if there are several."""
    paths = [
        path for path in sorted(directory.glob("*.*")) if _FILE_NAME_PATTERN.fullmatch(path.name)
    ]
    if len(paths) > 1:
        raise UserError(f"Both {paths[0]} and {paths[1]} are schema files. Pass one as --schema.")
    return paths[0] if paths else None


def read_schema_file(path: Path) -> SchemaFile:
    """Parse the YAML or JSON schema file at `path`."""
    try:
        # BaseLoader keeps every scalar a string, so labels such as "no" and "010" are unchanged.
        # JSON may be indented with tabs, which YAML rejects.
        fields = yaml.load(read_text(path).expandtabs(), yaml.BaseLoader)
        return SchemaFile.model_validate(fields)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not YAML or JSON: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        details = format_validation_errors(error.errors())
        raise UserError(f"{path} is not a schema file: {details}") from None
