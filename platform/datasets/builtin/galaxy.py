"""Download of the MISP galaxy names that entity linking uses."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from threatweave.models.common.atomic_write import atomic_write
from threatweave.platform.datasets.download import fetch_files
from threatweave.serve.graph.entity_linking import (
    EntityLinker,
    KnownEntity,
    get_galaxy_path,
    normalize_name,
)

_CLUSTER_DIRECTORY = "MISP/misp-galaxy/9434ace4eb925c9a1c9b3bccf014a25f9d14f0b0/clusters"
_ENTITY_TYPES_BY_CLUSTER = {
    "mitre-intrusion-set": "Actor",
    "mitre-malware": "Malware",
    "mitre-tool": "Tool",
    "mitre-attack-pattern": "Technique",
    "country": "Location",
    "sector": "Sector",
}
# The names that reports use for these sectors. The first becomes the graph node's name.
_SECTOR_ALIASES = {
    "Academia - University": ["Academia", "academic", "university", "universities"],
    "Bank": ["Banking"],
    "Defense": ["Defense", "defence"],
    "Diplomacy": ["Diplomacy", "diplomatic"],
    "Finance": ["Finance", "financial services", "financial institutions"],
    "Government, Administration": ["Government", "governmental"],
    "Health": ["Healthcare", "healthcare and public health"],
    "News - Media": ["Media"],
    "Police - Law enforcement": ["Law enforcement", "police"],
    "Research - Innovation": ["Research"],
    "Telecoms": ["Telecommunications"],
}
_EXCLUDED_SECTORS = {"Unknown", "Other", "Country"}
_ACTOR_CLUSTER = "threat-actor"  # has more current aliases than the ATT&CK clusters
# Names that reports use and the clusters lack, by ATT&CK id. ATT&CK has renamed TA0005.
_ATTACK_ALIASES = {"TA0005": ["Defense Evasion"], "S1213": ["LummaC2", "Lumma"]}
# A tactic's entry does not name its matrix.
_PRE_TACTIC_IDS = {f"TA{number:04}" for number in range(12, 27)}
_MOBILE_TACTIC_IDS = {f"TA{number:04}" for number in (*range(27, 40), 41)}

type ClusterEntry = dict[str, Any]


def fetch_galaxy() -> str:
    """Download the galaxy clusters, write the linking table, and return a one-line summary."""
    cluster_names = [*_ENTITY_TYPES_BY_CLUSTER, _ACTOR_CLUSTER]
    paths = fetch_files([f"{_CLUSTER_DIRECTORY}/{name}.json" for name in cluster_names])
    *clusters, actor_entries = (json.loads(path.read_bytes())["values"] for path in paths)
    entities: list[KnownEntity] = []
    for entries, entity_type in zip(clusters, _ENTITY_TYPES_BY_CLUSTER.values(), strict=True):
        entries_by_uuid = {entry["uuid"]: entry for entry in entries}
        for entry in entries:
            entities.extend(_parse_entry(entity_type, entry, entries_by_uuid))
    entities += _parse_actors(actor_entries, [item for item in entities if item.type == "Actor"])
    with atomic_write(get_galaxy_path()) as temporary_path:
        temporary_path.write_text(json.dumps(entities), encoding="utf-8")
    entity_count = len({(entity.source, entity.id) for entity in entities})
    return f"galaxy: {entity_count:,} groups, programs, techniques, countries and sectors"


def _parse_entry(
    entity_type: str, entry: ClusterEntry, entries_by_uuid: dict[str, ClusterEntry]
) -> Iterator[KnownEntity]:
    """Yield the entity that a cluster entry describes, if it is linkable."""
    value, metadata = entry["value"], entry.get("meta", {})
    synonyms = metadata.get("synonyms", [])
    if entity_type == "Location":
        if "ISO" in metadata:
            yield KnownEntity("country", metadata["ISO"], entity_type, [value.title()])
    elif entity_type == "Sector":
        if value not in _EXCLUDED_SECTORS:
            names = [*_SECTOR_ALIASES.get(value, []), value, *synonyms]
            yield KnownEntity("sector", value, entity_type, names)
    elif "external_id" in metadata:
        attack_id = metadata["external_id"]
        successor = _follow_revocations(entry, entries_by_uuid)
        if successor is not entry:
            # Its name may now belong to another entry, so only its id leads to the successor.
            names = [_get_attack_name(successor), attack_id]
        elif entry.get("revoked"):
            names = [attack_id]
        else:
            aliases = _ATTACK_ALIASES.get(attack_id, [])
            names = [_get_attack_name(entry), *synonyms, *aliases, attack_id]
        yield KnownEntity("mitre-attack", successor["meta"]["external_id"], entity_type, names)


def _get_attack_name(entry: ClusterEntry) -> str:
    """Return the entry's name, qualified unless it is in Enterprise: other matrices reuse names."""
    name: str = entry["value"].rpartition(" - ")[0]
    attack_id, matrix = entry["meta"]["external_id"], entry["meta"].get("kill_chain", [""])[0]
    if matrix.startswith("mobile-") or attack_id in _MOBILE_TACTIC_IDS:
        return f"{name} (Mobile)"
    return f"{name} (PRE)" if matrix.startswith("pre-") or attack_id in _PRE_TACTIC_IDS else name


def _follow_revocations(
    entry: ClusterEntry, entries_by_uuid: dict[str, ClusterEntry]
) -> ClusterEntry:
    """Return the current entry that replaces `entry`, or `entry` itself."""
    for related in entry.get("related", []):
        if related["type"] == "revoked-by" and related["dest-uuid"] in entries_by_uuid:
            return _follow_revocations(entries_by_uuid[related["dest-uuid"]], entries_by_uuid)
    return entry


def _parse_actors(
    entries: Sequence[ClusterEntry], attack_groups: Sequence[KnownEntity]
) -> list[KnownEntity]:
    """Return further aliases of `attack_groups`, and the actors that ATT&CK lacks.

    An entry may span several groups, so a name that ATT&CK or another entry owns is left to it.
    """
    linker = EntityLinker(attack_groups)
    attack_names = {normalize_name(name) for group in attack_groups for name in group.names}
    owned_names = attack_names | {normalize_name(entry["value"]) for entry in entries}
    actors = []
    for entry in entries:
        name, synonyms = entry["value"], entry.get("meta", {}).get("synonyms", [])
        aliases = [synonym for synonym in synonyms if normalize_name(synonym) not in owned_names]
        is_attack_name = normalize_name(name) in attack_names
        candidates = [name] if is_attack_name else synonyms
        links = {link.id: link for item in candidates if (link := linker.find_link("Actor", item))}
        if len(links) == 1:
            (link,) = links.values()
            actors.append(KnownEntity(link.source, link.id, "Actor", [link.name, name, *aliases]))
        elif not is_attack_name:
            actors.append(KnownEntity(_ACTOR_CLUSTER, entry["uuid"], "Actor", [name, *aliases]))
    return actors
