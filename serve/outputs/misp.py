"""Serialize an analysis as an unpublished event in MISP's own JSON format."""

import hashlib
import json
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from threatweave.serve.graph.types import Analysis, Edge, Node
from threatweave.serve.outputs.evidence import describe_edge, describe_indicator
from threatweave.serve.outputs.iocs import get_indicator_type
from threatweave.serve.outputs.selection import get_attack_id, get_cve_ids, select_intelligence

type _MispItem = dict[str, Any]


class _Template(NamedTuple):
    """The identifiers of a MISP object template, and the relation that holds an entity's name."""

    name: str
    uuid: str
    version: int
    category: str = "misc"
    name_relation: str = "name"
    alias_relation: str | None = None


_SOFTWARE = _Template("software", "b1b5dc0e-73fe-443c-8d9d-0e208de3951e", 1)
# For the entity types that have no template, such as Campaign and Time.
_ANNOTATION = _Template("annotation", "5d8dc046-15a1-4ca3-a09f-ed4ede7c4487", 3, "misc", "text")
_TEMPLATES_BY_ENTITY_TYPE = {
    "Actor": _Template(
        "intrusion-set", "bfe96eae-e37a-4ecf-8012-1cdb478571a5", 1, alias_relation="aliases"
    ),
    "Malware": _Template(
        "malware", "e5ad1d64-4b4e-44f5-9e00-88a705a67f9d", 1, alias_relation="alias"
    ),
    "Tool": _SOFTWARE,
    "Product": _SOFTWARE,
    "Technique": _Template(
        "attack-pattern", "35928348-56be-4d7f-9752-a80927936351", 1, "vulnerability"
    ),
    "Vulnerability": _Template(
        "vulnerability", "81650945-f186-437b-8945-9f31715d32da", 12, "vulnerability", "summary"
    ),
    "Organization": _Template(
        "organization", "f750e12b-127a-432c-b022-b3f9153c4e2a", 9, alias_relation="alias"
    ),
    "Sector": _Template("identity", "ae85b960-b507-4de2-a32c-9cfb8f25f990", 1),
    "Location": _Template(
        "geolocation", "cd6f2238-ba55-4888-82c4-104e6e1acf21", 8, name_relation="region"
    ),
}
_ATTACK_GALAXIES_BY_ENTITY_TYPE = {
    "Actor": "mitre-intrusion-set",
    "Malware": "mitre-malware",
    "Tool": "mitre-tool",
    "Technique": "mitre-attack-pattern",
}
_NETWORK, _PAYLOAD, _ARTIFACT = "Network activity", "Payload delivery", "Artifacts dropped"
# The attribute type and category of each indicator kind. A hash has its algorithm as its type.
_ATTRIBUTE_TYPES_BY_KIND = {
    "url": ("url", _NETWORK),
    "domain": ("domain", _NETWORK),
    "ipv4": ("ip-dst", _NETWORK),
    "ipv6": ("ip-dst", _NETWORK),
    "email": ("email", _NETWORK),
    "file_name": ("filename", _ARTIFACT),
    "file_path": ("filename", _ARTIFACT),
    "registry_key": ("regkey", _ARTIFACT),
    "mutex": ("mutex", _ARTIFACT),
}
_TYPES_WITH_PORT = {"ip-dst": "ip-dst|port", "domain": "hostname|port"}
_OWN_ORGANIZATION_ONLY, _INHERIT_FROM_EVENT = "0", "5"  # values of `distribution`
_UNDEFINED_THREAT_LEVEL, _INITIAL_ANALYSIS = "4", "0"


def render_misp_event(analysis: Analysis) -> str:
    """Return an event with an attribute per indicator, and an object per other entity."""
    return json.dumps({"Event": _EventBuilder(select_intelligence(analysis)).build_event()}) + "\n"


class _EventBuilder:
    """Converts one analysis. UUIDs derive from the reports' text, so they are reproducible."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._nodes = {node.id: node for node in analysis.nodes}
        digest = hashlib.sha256(json.dumps([record.text for record in analysis.documents]).encode())
        self._event_uuid = uuid.uuid5(uuid.NAMESPACE_OID, f"threatweave:{digest.hexdigest()}")

    def build_event(self) -> _MispItem:
        """Return the value of the `Event` key."""
        analysis, metadata = self._analysis, self._analysis.get_metadata(0)
        description = analysis.describe_provenance()
        if metadata.publisher and len(analysis.documents) == 1:
            description = f"Published by {metadata.publisher}. {description}"
        attributes = [self._make_comment(description)]
        attributes += [self._convert_indicator(node) for node in analysis.nodes if node.kind]
        # Techniques come last, grouped by their first tactic.
        entities = sorted(
            (node for node in analysis.nodes if not node.kind), key=lambda node: node.tactics[:1]
        )
        objects = {node.id: self._convert_entity(node) for node in entities}
        for edge in analysis.edges:
            # Only an object can be the source of a reference, so an indicator's edge is inverted.
            if edge.head in objects:
                reference = self._make_reference(edge, edge.head, edge.type, edge.tail)
                objects[edge.head]["ObjectReference"].append(reference)
            elif edge.tail in objects:
                label = "indicated-by" if edge.type == "indicates" else "related-to"
                reference = self._make_reference(edge, edge.tail, label, edge.head)
                objects[edge.tail]["ObjectReference"].append(reference)
            else:
                attributes.append(self._make_comment(self._describe_edge(edge)))
        now = datetime.now(UTC)
        title = metadata.title if len(analysis.documents) == 1 else None
        return {
            "uuid": str(self._event_uuid),
            "info": title or analysis.get_name(),
            "date": metadata.published or now.date().isoformat(),
            "timestamp": str(int(now.timestamp())),
            "published": False,
            "distribution": _OWN_ORGANIZATION_ONLY,
            "threat_level_id": _UNDEFINED_THREAT_LEVEL,
            "analysis": _INITIAL_ANALYSIS,
            "Tag": [{"name": name} for name in dict.fromkeys(_iter_tag_names(analysis))],
            "Attribute": attributes,
            "Object": list(objects.values()),
        }

    def _convert_indicator(self, node: Node) -> _MispItem:
        default = get_indicator_type(node), _PAYLOAD
        attribute_type, category = _ATTRIBUTE_TYPES_BY_KIND.get(str(node.kind), default)
        value = node.name
        if node.port and attribute_type in _TYPES_WITH_PORT:
            attribute_type, value = _TYPES_WITH_PORT[attribute_type], f"{value}|{node.port}"
        comment = describe_indicator(self._analysis, node)
        if node.role == "benign":
            comment = f"Benign or shared service. {comment}"
        attribute = _make_attribute(self._get_node_uuid(node.id), attribute_type, value, category)
        return attribute | {
            "to_ids": node.role == "malicious",
            "disable_correlation": node.role == "benign",
            "comment": comment,
        }

    def _convert_entity(self, node: Node) -> _MispItem:
        template = _TEMPLATES_BY_ENTITY_TYPE.get(node.type, _ANNOTATION)
        object_uuid = self._get_node_uuid(node.id)
        attributes = [
            _make_attribute(self._make_uuid(object_uuid, relation, value), attribute_type, value)
            | {"object_relation": relation}
            for relation, attribute_type, value in _iter_object_values(node, template)
        ]
        tactics_suffix = f". Tactics: {', '.join(node.tactics)}" if node.tactics else ""
        return {
            "uuid": object_uuid,
            "name": template.name,
            "meta-category": template.category,
            "description": node.type,
            "template_uuid": template.uuid,
            "template_version": str(template.version),
            "distribution": _INHERIT_FROM_EVENT,
            "comment": node.type + tactics_suffix,
            "Attribute": attributes,
            "ObjectReference": [],
        }

    def _make_reference(self, edge: Edge, source_id: int, label: str, target_id: int) -> _MispItem:
        source_uuid, target_uuid = self._get_node_uuid(source_id), self._get_node_uuid(target_id)
        return {
            "uuid": self._make_uuid(source_uuid, edge.type, label, target_uuid),
            "object_uuid": source_uuid,
            "referenced_uuid": target_uuid,
            "relationship_type": label,
            "comment": f"{self._describe_edge(edge)}\n\nScore: {edge.score:.2f}",
        }

    def _make_comment(self, text: str) -> _MispItem:
        return _make_attribute(self._make_uuid("comment", text), "comment", text)

    def _describe_edge(self, edge: Edge) -> str:
        return describe_edge(self._analysis, edge, self._nodes[edge.head], self._nodes[edge.tail])

    def _get_node_uuid(self, node_id: int) -> str:
        node = self._nodes[node_id]
        return self._make_uuid(node.type, node.name, str(node.mentions[0]))

    def _make_uuid(self, *key: str) -> str:
        return str(uuid.uuid5(self._event_uuid, json.dumps(key)))


def _make_attribute(
    attribute_uuid: str, attribute_type: str, value: str, category: str = "Other"
) -> _MispItem:
    return {
        "uuid": attribute_uuid,
        "type": attribute_type,
        "category": "External analysis" if attribute_type == "vulnerability" else category,
        "value": value,
        "to_ids": False,
        "distribution": _INHERIT_FROM_EVENT,
    }


def _iter_object_values(node: Node, template: _Template) -> Iterator[tuple[str, str, str]]:
    """Yield the relation, attribute type and value of each attribute of an entity's object."""
    is_country = node.type == "Location" and node.link and node.link.source == "country"
    yield "country" if is_country else template.name_relation, "text", node.name
    if template.alias_relation:
        for alias in node.aliases:
            yield template.alias_relation, "text", alias
    if node.type == "Malware":
        yield "is_family", "boolean", "1"
    elif node.type == "Technique" and (attack_id := get_attack_id(node)):
        yield "id", "text", attack_id
    elif node.type == "Vulnerability":
        for cve_id in get_cve_ids(node):
            yield "id", "vulnerability", cve_id
    elif template is _ANNOTATION:
        yield "type", "text", node.type


def _iter_tag_names(analysis: Analysis) -> Iterator[str]:
    """Yield the TLP tag, and a galaxy tag for each linked entity that the event is about."""
    if analysis.tlp:
        yield f"tlp:{analysis.tlp.lower()}"
    connected_ids = analysis.get_connected_ids()
    for node in analysis.nodes:
        # A tag attributes the whole event, which a threat that is merely named does not justify.
        is_topic = node.id in connected_ids or node.accepted or node.type == "Technique"
        if not (is_topic and (link := node.link)):
            continue
        galaxy = _ATTACK_GALAXIES_BY_ENTITY_TYPE.get(link.type)
        is_tactic = link.id.startswith("TA")
        if link.source == "mitre-attack" and galaxy and link.name != link.id and not is_tactic:
            name = link.name.removesuffix(" (Mobile)").removesuffix(" (PRE)")
            yield f'misp-galaxy:{galaxy}="{name} - {link.id}"'
        elif link.source == "threat-actor":
            yield f'misp-galaxy:threat-actor="{link.name}"'
        elif link.source == "sector":
            yield f'misp-galaxy:sector="{link.id}"'
