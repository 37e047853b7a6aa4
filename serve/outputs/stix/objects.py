"""Convert graph nodes to STIX 2.1 objects with the deterministic ids that OpenCTI derives."""

import json
import uuid
from typing import Any

from threatweave.serve.graph.types import Node
from threatweave.serve.outputs.selection import get_attack_id, get_cve_ids

type StixObject = dict[str, Any]

_ID_NAMESPACE = uuid.UUID("00abedb4-aa42-466c-9c01-fed23315a9b7")
_STIX_TYPES_BY_ENTITY_TYPE = {
    "Actor": "intrusion-set",
    "Campaign": "campaign",
    "Malware": "malware",
    "Tool": "tool",
    "Technique": "attack-pattern",
    "Vulnerability": "vulnerability",
}
_IDENTITY_CLASSES = {"Organization": "organization", "Sector": "class"}


def make_stix_id(stix_type: str, **id_properties: object) -> str:
    """Return an id whose UUID is derived from the canonical JSON of `id_properties`."""
    canonical = json.dumps(id_properties, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    return f"{stix_type}--{uuid.uuid5(_ID_NAMESPACE, canonical)}"


def make_stix_object(
    stix_type: str, id_properties: dict[str, Any], **properties: object
) -> StixObject:
    """Return an object identified by `id_properties`, omitting `properties` that are None or []."""
    return {
        "type": stix_type,
        "spec_version": "2.1",
        "id": make_stix_id(stix_type, **id_properties),
        **{key: value for key, value in properties.items() if value not in (None, [])},
    }


def make_identity(name: str, identity_class: str) -> StixObject:
    """Return an `identity` object."""
    id_properties = {"name": name.lower(), "identity_class": identity_class}
    return make_stix_object("identity", id_properties, name=name, identity_class=identity_class)


def convert_entity(node: Node) -> StixObject | None:
    """Return the object for a node that is not an indicator; None for a date or a city."""
    name, link = node.name, node.link
    if node.type in _STIX_TYPES_BY_ENTITY_TYPE:
        return _make_domain_object(node)
    if node.type in _IDENTITY_CLASSES:
        return make_identity(name, _IDENTITY_CLASSES[node.type])
    if node.type == "Product":
        return make_stix_object("software", {"name": name.lower()}, name=name)
    if link and link.source in ("country", "region"):
        id_properties = {"name": name.lower(), "x_opencti_location_type": link.source.title()}
        return make_stix_object("location", id_properties, name=name, **{link.source: link.id})
    return None


def _make_domain_object(node: Node) -> StixObject:
    stix_type = _STIX_TYPES_BY_ENTITY_TYPE[node.type]
    attack_id, cve_ids = get_attack_id(node), get_cve_ids(node)
    references = [{"source_name": "mitre-attack", "external_id": attack_id}] if attack_id else []
    references += [{"source_name": "cve", "external_id": cve_id} for cve_id in cve_ids]
    # A vulnerability is named by its CVE id, even if the report prefers another name.
    name = cve_ids[0] if cve_ids else node.name
    if attack_id and stix_type == "attack-pattern":
        id_properties = {"x_mitre_id": attack_id.lower()}
    else:
        id_properties = {"name": name.lower()}
    phases = [{"kill_chain_name": "mitre-attack", "phase_name": tactic} for tactic in node.tactics]
    return make_stix_object(
        stix_type,
        id_properties,
        name=name,
        kill_chain_phases=phases if stix_type == "attack-pattern" else None,
        is_family=True if stix_type == "malware" else None,
        external_references=references,
    )
