"""Convert an analysis to a STIX 2.1 bundle that uses only standard properties.

OpenCTI merges each imported object into the entity with the same id. It adds the object's markings
and fills the entity's empty properties, and it overwrites the others unless the object's confidence
is lower. A public entity therefore carries nothing that only the report says.
"""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime

from threatweave.serve.graph.types import Analysis, DocumentSpan, Edge, Node
from threatweave.serve.outputs.evidence import describe_edge, describe_indicator
from threatweave.serve.outputs.selection import is_public, select_intelligence, select_nodes
from threatweave.serve.outputs.stix.dates import format_timestamp, parse_start_date
from threatweave.serve.outputs.stix.markings import get_marking_definitions
from threatweave.serve.outputs.stix.objects import (
    StixObject,
    convert_entity,
    make_identity,
    make_stix_id,
    make_stix_object,
)
from threatweave.serve.outputs.stix.observables import OBSERVABLE_TYPES, convert_indicator
from threatweave.serve.outputs.stix.relationships import THREAT_TYPES, resolve_relationship

# The ids of reports and notes depend on the publication date, so an unknown one is a constant.
UNKNOWN_DATE = "1970-01-01T00:00:00.000Z"
# "Low" on STIX's scale, so that entities and reports do not overwrite curated ones.
ENTITY_CONFIDENCE = 10
_UNRESTRICTED_LEVELS = (None, "CLEAR", "WHITE")
_TYPES_WITH_ALIASES = (*THREAT_TYPES, "tool", "attack-pattern")


def to_bundle(analysis: Analysis, *, indicators: bool = False) -> StixObject:
    """Return `analysis` as a bundle; `indicators` adds indicator objects for malicious values."""
    # STIX cannot say that an observable is benign, and a marking would restrict a shared service.
    analysis = select_intelligence(select_nodes(analysis, lambda node: node.role != "benign"))
    builder = _BundleBuilder(analysis)
    for node in analysis.nodes:
        if node.kind:
            builder.add_observable(node, is_armed=indicators and node.role == "malicious")
        else:
            builder.add_entity(node)
    for edge in analysis.edges:
        builder.add_edge(edge)
    return builder.build_bundle()


class _BundleBuilder:
    """Accumulates the STIX objects of one analysis, deduplicated by id."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._exported_at = format_timestamp(datetime.now(UTC))
        self._nodes = {node.id: node for node in analysis.nodes}
        self._objects_by_node_id: dict[int, StixObject] = {}
        self._indicators_by_node_id: dict[int, StixObject] = {}
        self._objects: dict[str, StixObject] = {}
        self._public_ids: set[str] = set()
        # For each document, the ordered set of ids of the objects extracted from it.
        self._report_refs: list[dict[str, None]] = [{} for _ in analysis.documents]
        self._producer = self._add_public_identity("Threatweave", "system")
        self._publishers = {
            name: self._add_public_identity(name, "organization")
            for metadata in analysis.metadata
            if (name := metadata.publisher)
        }

    def add_entity(self, node: Node) -> None:
        """Add the object for a node that is not an indicator, if STIX can represent it."""
        if not (stix_object := convert_entity(node)):
            return
        if stix_object["type"] not in OBSERVABLE_TYPES:
            stix_object["confidence"] = ENTITY_CONFIDENCE
        stored = self._objects_by_node_id[node.id] = self._add_object(stix_object, node.mentions)
        if is_public(node):
            self._public_ids.add(stored["id"])
        if not node.aliases or stored["type"] not in _TYPES_WITH_ALIASES:
            return
        if is_public(node) and self._analysis.tlp not in _UNRESTRICTED_LEVELS:
            # The entity is unmarked, so its aliases would be visible to everyone.
            content = f"{node.name} is also called {', '.join(node.aliases)}"
            self._add_note(content, stored, node.mentions)
        else:
            stored["aliases"] = node.aliases

    def add_observable(self, node: Node, *, is_armed: bool) -> None:
        """Add the observable for an indicator node and, if `is_armed`, an `indicator`."""
        observable, pattern, dependencies = convert_indicator(node)
        for dependency in dependencies:
            self._add_object(dependency, node.mentions)
        self._objects_by_node_id[node.id] = self._add_object(observable, node.mentions)
        if is_armed:
            indicator = make_stix_object(
                "indicator",
                {"pattern": pattern},
                name=node.name,
                description=describe_indicator(self._analysis, node),
                pattern=pattern,
                pattern_type="stix",
                valid_from=self._get_published(node.mentions[0].document) or self._exported_at,
            )
            self._indicators_by_node_id[node.id] = self._add_object(indicator, node.mentions)

    def add_edge(self, edge: Edge) -> None:
        """Add a `relationship` for `edge`, or a `note` unless it joins two distinct objects."""
        head = self._objects_by_node_id.get(edge.head)
        tail = self._objects_by_node_id.get(edge.tail)
        if edge.type == "indicates":
            head = self._indicators_by_node_id.get(edge.head, head)
        head_node, tail_node = self._nodes[edge.head], self._nodes[edge.tail]
        description = describe_edge(self._analysis, edge, head_node, tail_node)
        confidence = round(100 * edge.score)
        labels = ["inferred"] if edge.inferred else []
        if head and tail and head is not tail:
            id_properties = resolve_relationship(head, edge.type, tail)
            if id_properties["relationship_type"] != edge.type:
                labels.insert(0, edge.type)
            relationship = make_stix_object(
                "relationship",
                id_properties,
                **id_properties,
                confidence=confidence,
                labels=labels,
                description=description,
            )
            self._add_object(relationship, edge.evidence)
            return
        if head and edge.type == "active-in":
            self._update_first_seen(head, tail_node.name)
        subject = head or tail or self._producer
        self._add_note(description, subject, edge.evidence, confidence=confidence, labels=labels)

    def build_bundle(self) -> StixObject:
        """Add a `report` per document, apply timestamps and markings, and return the bundle."""
        for document_index in range(len(self._analysis.documents)):
            self._add_report(document_index)
        markings = get_marking_definitions(self._analysis.tlp)
        for stix_id, stix_object in self._objects.items():
            is_observable = stix_object["type"] in OBSERVABLE_TYPES
            if not is_observable:
                stix_object.setdefault("created", self._exported_at)
                stix_object.setdefault("modified", max(stix_object["created"], self._exported_at))
            if stix_id in self._public_ids:
                continue
            if not is_observable:
                stix_object.setdefault("created_by_ref", self._producer["id"])
            if markings:
                stix_object["object_marking_refs"] = [marking["id"] for marking in markings]
        return {
            "type": "bundle",
            "id": make_stix_id("bundle", objects=sorted(self._objects)),
            "objects": [*markings, *self._objects.values()],
        }

    def _add_public_identity(self, name: str, identity_class: str) -> StixObject:
        identity = make_identity(name, identity_class)
        identity["confidence"] = ENTITY_CONFIDENCE
        self._public_ids.add(identity["id"])
        return self._add_object(identity)

    def _add_note(
        self,
        content: str,
        subject: StixObject,
        source_spans: Sequence[DocumentSpan],
        **properties: object,
    ) -> None:
        created = self._get_published(source_spans[0].document) or UNKNOWN_DATE
        id_properties = {"content": content, "created": created}
        note = make_stix_object(
            "note", id_properties, **id_properties, object_refs=[subject["id"]], **properties
        )
        self._add_object(note, source_spans)

    def _add_report(self, document_index: int) -> None:
        record = self._analysis.documents[document_index]
        metadata = self._analysis.get_metadata(document_index)
        published = self._get_published(document_index) or UNKNOWN_DATE
        name = (metadata.title or record.id or "Report").strip()
        # OpenCTI merges reports with the same name and date. Unless a title and a date identify
        # the report, its name includes a hash of its text.
        is_duplicate = (
            make_stix_id("report", name=name.lower(), published=published) in self._objects
        )
        if is_duplicate or not (metadata.title and metadata.published):
            name = f"{name} ({hashlib.sha256(record.text.encode()).hexdigest()[:8]})".strip()
        report = make_stix_object(
            "report",
            {"name": name.lower(), "published": published},
            name=name,
            description=self._analysis.describe_provenance(),
            published=published,
            # misp-stix publishes the event of a report whose `modified` differs from `published`.
            created=published,
            modified=published,
            created_by_ref=self._publishers.get(metadata.publisher or "", self._producer)["id"],
            confidence=ENTITY_CONFIDENCE,
            report_types=["threat-report"],
            object_refs=list(self._report_refs[document_index]) or [self._producer["id"]],
        )
        self._add_object(report)

    def _add_object(
        self, new_object: StixObject, source_spans: Sequence[DocumentSpan] = ()
    ) -> StixObject:
        """Store `new_object` unless its id exists, and return the stored object."""
        stored = self._objects.setdefault(new_object["id"], new_object)
        # Edges with different labels can map to the same relationship, such as `related-to`.
        if stored is not new_object and new_object["type"] == "relationship":
            stored["description"] += "\n\n" + new_object["description"]
            stored["confidence"] = max(stored["confidence"], new_object["confidence"])
            if labels := sorted({*stored.get("labels", ()), *new_object.get("labels", ())}):
                stored["labels"] = labels
        for span in source_spans:
            self._report_refs[span.document][new_object["id"]] = None
        return stored

    def _get_published(self, document_index: int) -> str | None:
        date = parse_start_date(self._analysis.get_metadata(document_index).published or "")
        return format_timestamp(date) if date else None

    def _update_first_seen(self, threat: StixObject, date_text: str) -> None:
        """Move `first_seen` back to `date_text`, for a threat that only this report knows."""
        date = parse_start_date(date_text)
        if date and threat["type"] in THREAT_TYPES and threat["id"] not in self._public_ids:
            timestamp = format_timestamp(date)
            threat["first_seen"] = min(timestamp, threat.get("first_seen", timestamp))
