"""Keep a user's own names, domains and addresses out of results."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from threatweave.models.common.paths import get_home_directory
from threatweave.models.common.text_io import read_text
from threatweave.models.data.records import Record, Relation
from threatweave.models.text.hostnames import canonicalize_hostname, list_parent_domains
from threatweave.models.text.indicators import INDICATOR_TYPE, find_pattern_matches, get_url_host
from threatweave.models.text.refanging import refang_text
from threatweave.serve.graph.entity_linking import normalize_name
from threatweave.serve.graph.types import Analysis, Node

IGNORE_FILE_NAME = "ignore.txt"

_DOMAIN_PATTERN = re.compile(r"(?:\*?\.|@)?((?:[\w-]+\.)+[\w-]+)\.?")
_COMMENT_PATTERN = re.compile(r"(?:^|\s)#.*")


def read_ignored_values(arguments: Iterable[str] = ()) -> list[str]:
    """Return the entries of the home directory's ignore file, then those of `arguments`.

    An argument is an entry, or `@PATH` for a file with an entry on each line.
    """
    home_path = get_home_directory() / IGNORE_FILE_NAME
    values = _read_ignore_file(home_path) if home_path.exists() else []
    for argument in arguments:
        is_file = argument.startswith("@")
        values += _read_ignore_file(Path(argument[1:]).expanduser()) if is_file else [argument]
    return values


def _read_ignore_file(path: Path) -> list[str]:
    lines = (_COMMENT_PATTERN.sub("", line).strip() for line in read_text(path).splitlines())
    return [line.removeprefix("@") for line in lines if line]


class IgnoreList:
    """Names, indicators, domains with their subdomains, and address ranges to omit."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._names: set[str] = set()
        self._indicators: set[str] = set()
        self._domains: set[str] = set()
        self._networks: set[ipaddress.IPv4Network | ipaddress.IPv6Network] = set()
        for value in values:
            self._add_value(refang_text(value, keep_backslashes=True).text.strip())

    @classmethod
    def load(cls, arguments: Iterable[str] = ()) -> Self:
        """Return the list of `read_ignored_values(arguments)`."""
        if isinstance(arguments, str):
            raise TypeError("`ignore` must be a list of values, not a str: pass [value].")
        return cls(read_ignored_values(arguments))

    def _add_value(self, value: str) -> None:
        self._names.add(normalize_name(value))
        self._indicators.add(value.lower())
        try:
            self._networks.add(ipaddress.ip_network(value, strict=False))
        except ValueError:
            if domain := _DOMAIN_PATTERN.fullmatch(value):
                self._domains.add(canonicalize_hostname(domain[1]))
            else:
                self._indicators.update(
                    match.value.lower() for match in find_pattern_matches(value)
                )

    def filter_record(self, record: Record) -> Record:
        """Return `record` without the ignored entities and their relations. Its text is kept."""
        if not self._names:
            return record
        matches = {(match.start, match.end): match for match in find_pattern_matches(record.text)}
        new_indices: dict[int, int] = {}
        for index, entity in enumerate(record.entities):
            match = matches.get((entity.start, entity.end))
            if match and match.entity_type == INDICATOR_TYPE:
                is_ignored = self._contains_indicator(match.kind, match.value)
            else:
                is_ignored = self._contains_name(record.text[entity.start : entity.end])
            if not is_ignored:
                new_indices[index] = len(new_indices)

        def reindex_relations(relations: tuple[Relation, ...]) -> tuple[Relation, ...]:
            return tuple(
                replace(relation, head=new_indices[relation.head], tail=new_indices[relation.tail])
                for relation in relations
                if relation.head in new_indices and relation.tail in new_indices
            )

        return replace(
            record,
            entities=tuple(record.entities[index] for index in new_indices),
            relations=reindex_relations(record.relations),
            inferred_relations=record.inferred_relations
            and reindex_relations(record.inferred_relations),
        )

    def filter_analysis(self, analysis: Analysis) -> Analysis:
        """Return `analysis` without the ignored nodes, their edges and their records' entities."""
        if not self._names:
            return analysis
        nodes = [node for node in analysis.nodes if not self._contains_node(node)]
        node_ids = {node.id for node in nodes}
        edges = [edge for edge in analysis.edges if {edge.head, edge.tail} <= node_ids]
        documents = [self.filter_record(record) for record in analysis.documents]
        return replace(analysis, documents=documents, nodes=nodes, edges=edges)

    def _contains_node(self, node: Node) -> bool:
        if node.kind:
            return self._contains_indicator(node.kind, node.name)
        return any(map(self._contains_name, (node.name, *node.aliases)))

    def _contains_name(self, name: str) -> bool:
        return normalize_name(name) in self._names

    def _contains_indicator(self, kind: str, value: str) -> bool:
        if value.lower() in self._indicators:
            return True
        if kind == "file_path":  # it may name a user or a file server
            return any(
                self._contains_name(component) or self._contains_host(component.lower())
                for component in re.findall(r"[^\\/]+", value)
            )
        host = get_url_host(value) if kind == "url" else value.rpartition("@")[2]
        return self._contains_host(host)

    def _contains_host(self, host: str) -> bool:
        with suppress(ValueError):
            return any(map(ipaddress.ip_network(host).overlaps, self._networks))
        return not self._domains.isdisjoint(list_parent_domains(host))
