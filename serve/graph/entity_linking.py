"""Link mentions to known entities by type and name. Ambiguous names are not linked."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

import yaml
from pydantic import TypeAdapter, ValidationError

from threatweave.models.common.errors import UserError, format_validation_errors
from threatweave.models.common.paths import get_home_directory
from threatweave.models.common.text_io import read_text
from threatweave.serve.graph.types import EntityLink

# Whitespace and punctuation, except between digits, where they distinguish 1.2 from 12.
_SEPARATORS = re.compile(r"(?<!\d)[^\w+#]++|[^\w+#]++(?!\d)|_")
_ALIAS_FILE_ADAPTER = TypeAdapter(dict[str, dict[str, list[str]]])
_THREAT_SCHEMA_TYPES = (
    *("Actor", "Campaign", "Malware", "Tool", "Technique", "Vulnerability"),
    *("Product", "Organization", "Sector", "Location", "Time", "Indicator"),
)

type NameKey = tuple[str, str]  # (entity type, normalized name)


class KnownEntity(NamedTuple):
    """An entry of a knowledge base, such as an ATT&CK group or a country."""

    source: str
    id: str
    type: str
    names: list[str]  # the canonical name, then its aliases


def get_galaxy_path() -> Path:
    """Return the path of the file that `threatweave data fetch galaxy` writes."""
    return get_home_directory() / "galaxy.json"


def normalize_name(name: str) -> str:
    """Return `name` in NFKC form, case-folded and without separators."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold()) or name


def normalize_type(entity_type: str) -> str:
    """Map Tool to Malware, because reports and ATT&CK often disagree between the two."""
    return "Malware" if entity_type == "Tool" else entity_type


def make_name_key(entity_type: str, name: str) -> NameKey:
    """Return a key that is equal for all spellings of `name`."""
    normalized_name = normalize_name(name)
    if entity_type == "Sector":
        stem = normalized_name.removesuffix("sector").removesuffix("s")
        normalized_name = stem or normalized_name
    return normalize_type(entity_type), normalized_name


class EntityLinker:
    """An index of known entities by type and name. Later `tiers` override earlier ones."""

    def __init__(self, *tiers: Iterable[KnownEntity]) -> None:
        self._links: dict[NameKey, EntityLink | None] = {}
        self._alias_path: Path | None = None
        self._alias_types: list[str] = []
        for tier in tiers:
            self._links |= _index_entities(tier)

    @classmethod
    def load(cls, aliases_path: Path | None = None) -> Self:
        """Load the MISP galaxy if it was fetched, the bundled locations and the user's aliases.

        `aliases_path` defaults to `aliases.yaml` in the home directory, if that exists.
        """
        locations = _load_bundled_locations()
        galaxy_entities = _load_galaxy(locations)
        public_linker = cls(galaxy_entities, locations)
        default_path = get_home_directory() / "aliases.yaml"
        if aliases_path is None and default_path.exists():
            aliases_path = default_path
        if aliases_path is None:
            return public_linker
        aliases = _read_alias_file(aliases_path)
        linker = cls(galaxy_entities, locations, _resolve_user_aliases(aliases, public_linker))
        linker._alias_path, linker._alias_types = aliases_path, list(aliases)
        return linker

    @classmethod
    def load_bundled(cls) -> Self:
        """Load the bundled locations only, so that results do not depend on the home directory."""
        return cls(_load_bundled_locations())

    def check_types(self, entity_types: Collection[str]) -> None:
        """Raise `UserError` if the alias file has a key that could apply to no entity."""
        for key in self._alias_types:
            if key not in entity_types and _canonicalize_type(key) not in _THREAT_SCHEMA_TYPES:
                raise UserError(
                    f"{self._alias_path}: the key {key!r} is not an entity type. "
                    f"The model's types are {', '.join(entity_types)}."
                )

    def find_link(self, entity_type: str, name: str) -> EntityLink | None:
        """Return the entity that `name` refers to, or None if it is unknown or ambiguous."""
        return self._links.get(make_name_key(entity_type, name))


def _index_entities(entities: Iterable[KnownEntity]) -> dict[NameKey, EntityLink | None]:
    """Return the link for each name, or None for a name that several entities share."""
    links: dict[NameKey, EntityLink | None] = {}
    for entity in entities:
        for name in entity.names:
            key = make_name_key(entity.type, name)
            link = EntityLink(entity.source, entity.id, entity.names[0], entity.type, matched=name)
            existing_link = links.setdefault(key, link)
            if existing_link and existing_link.id != entity.id:
                links[key] = None
    return links


def _load_bundled_locations() -> list[KnownEntity]:
    entries_by_source = _read_alias_file(Path(__file__).with_name("places.yaml"))
    return [
        KnownEntity(source, code, "Location", names)
        for source, entries in entries_by_source.items()
        for code, names in entries.items()
    ]


def _load_galaxy(locations: Iterable[KnownEntity]) -> list[KnownEntity]:
    """Return the galaxy's entities; those also in `locations` take its canonical name."""
    path = get_galaxy_path()
    if not path.exists():
        return []
    canonical_names = {(location.source, location.id): location.names[0] for location in locations}
    entities = []
    for source, entity_id, entity_type, names in json.loads(path.read_bytes()):
        if canonical_name := canonical_names.get((source, entity_id)):
            names = [canonical_name, *names]
        entities.append(KnownEntity(source, entity_id, entity_type, names))
    return entities


def _canonicalize_type(key: str) -> str:
    """Return the threat schema's spelling of `key`, or `key` if it is another schema's type."""
    return key.capitalize() if key.capitalize() in _THREAT_SCHEMA_TYPES else key


def _resolve_user_aliases(
    entries_by_type: dict[str, dict[str, list[str]]], public_linker: EntityLinker
) -> Iterator[KnownEntity]:
    """Yield the entries of an alias file. An entry with a known name extends that entity."""
    for key, entries in entries_by_type.items():
        # A model with its own schema may spell the type as the file does.
        for entity_type, (name, aliases) in product(
            {key, _canonicalize_type(key)}, entries.items()
        ):
            if link := public_linker.find_link(entity_type, name):
                yield KnownEntity(link.source, link.id, link.type, [link.name, name, *aliases])
            else:
                yield KnownEntity("user", f"{entity_type}/{name}", entity_type, [name, *aliases])


class _MergingLoader(yaml.BaseLoader):
    """Combines the values of a repeated key, where PyYAML would keep only the last.

    BaseLoader keeps every scalar a string: Norway's code NO is not False, nor 1.10 a float.
    """

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Return the mapping of `node`, after concatenating the collections of equal keys."""
        pairs: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            _, first = pairs.setdefault(str(key.value), (key, value))
            if first is not value:
                if type(first) is not type(value) or isinstance(value, yaml.ScalarNode):
                    raise yaml.YAMLError(f"the key {key.value!r} is repeated")
                first.value = [*first.value, *value.value]
        return super().construct_mapping(yaml.MappingNode(node.tag, list(pairs.values())), deep)


def _read_alias_file(path: Path) -> dict[str, dict[str, list[str]]]:
    try:
        content = yaml.load(read_text(path), _MergingLoader)
        return _ALIAS_FILE_ADAPTER.validate_python(content or {})
    except yaml.YAMLError as error:
        raise UserError(f"{path}: {error}") from None
    except ValidationError as error:
        details = format_validation_errors(error.errors())
        example = "Actor: {APT28: [Fancy Bear]}"
        raise UserError(f"{path}: {details}. Expected format: {example}") from None
