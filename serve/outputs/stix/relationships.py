"""Map edge labels to the relationship types that OpenCTI accepts."""

from itertools import product

from threatweave.serve.outputs.stix.objects import StixObject

THREAT_TYPES = ("intrusion-set", "campaign", "malware")
_LOCATION_TYPES = ("country", "region")
# Keyed by (head type, edge label, tail type).
_RELATIONSHIP_TYPES = {
    (head_type, label, tail_type): relationship_type
    for head_types, label, tail_types, relationship_type in (
        (THREAT_TYPES, "uses", ("attack-pattern", "malware", "tool"), "uses"),
        (("malware",), "delivers", ("malware", "tool"), "drops"),
        (("tool",), "delivers", ("malware",), "delivers"),
        ((*THREAT_TYPES, "tool"), "targets", ("identity", *_LOCATION_TYPES), "targets"),
        (("malware",), "exploits", ("vulnerability",), "exploits"),
        (("intrusion-set", "campaign", "tool"), "exploits", ("vulnerability",), "targets"),
        (("malware",), "variant-of", ("malware",), "variant-of"),
        (("campaign",), "attributed-to", ("intrusion-set",), "attributed-to"),
        (THREAT_TYPES, "originates-from", _LOCATION_TYPES, "originates-from"),
        (("identity",), "located-in", _LOCATION_TYPES, "located-at"),
        (("indicator",), "indicates", (*THREAT_TYPES, "tool"), "indicates"),
        # OpenCTI defines the remaining three. STIX permits them, but does not suggest them.
        (("tool",), "uses", ("attack-pattern",), "uses"),
        (_LOCATION_TYPES, "located-in", ("region",), "located-at"),
        (("vulnerability",), "affects", ("software",), "has"),
    )
    for head_type, tail_type in product(head_types, tail_types)
}


def resolve_relationship(head: StixObject, label: str, tail: StixObject) -> dict[str, str]:
    """Return `relationship_type`, `source_ref` and `target_ref`. The default is `related-to`."""
    key = _get_endpoint_type(head), label, _get_endpoint_type(tail)
    relationship_type = _RELATIONSHIP_TYPES.get(key, "related-to")
    source, target = (tail, head) if relationship_type == "has" else (head, tail)
    return {
        "relationship_type": relationship_type,
        "source_ref": source["id"],
        "target_ref": target["id"],
    }


def _get_endpoint_type(stix_object: StixObject) -> str:
    if stix_object["type"] == "location":
        return "country" if "country" in stix_object else "region"
    return str(stix_object["type"])
