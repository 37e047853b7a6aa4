"""Validate bundle files with stix2-validator, pycti and misp-stix, and print the errors.

It runs in its own environment (`make oracles`), because pycti's pins conflict with MLflow's.
"""

import json
import sys
import tempfile
from pathlib import Path

import pycti
import stix2
from misp_stix_converter import stix_2_to_misp
from stix2validator import ValidationOptions, validate_instance

# OpenCTI defines these relationships. STIX permits them, but check 202 reports them as unsuggested.
OPENCTI_EXTENSIONS = {
    ("software", "has", "vulnerability"),
    ("location", "located-at", "location"),
    ("tool", "uses", "attack-pattern"),
}


def is_opencti_extension(item):
    """Return whether `item` is a relationship in `OPENCTI_EXTENSIONS`."""
    source, target = (item.get(key, "").partition("--")[0] for key in ("source_ref", "target_ref"))
    return (source, item.get("relationship_type"), target) in OPENCTI_EXTENSIONS


def get_opencti_id(item):
    """Return the id that OpenCTI derives for the STIX object `item`."""
    stix_type = item["type"]
    pycti_classes = {
        "intrusion-set": pycti.IntrusionSet,
        "campaign": pycti.Campaign,
        "malware": pycti.Malware,
        "tool": pycti.Tool,
        "vulnerability": pycti.Vulnerability,
        "identity": pycti.Identity,
        "report": pycti.Report,
        "indicator": pycti.Indicator,
        "relationship": pycti.StixCoreRelationship,
    }
    if stix_type in pycti_classes:
        return pycti_classes[stix_type].generate_id_from_data(item)
    if stix_type == "attack-pattern":
        ids = [reference["external_id"] for reference in item.get("external_references", [])]
        return pycti.AttackPattern.generate_id(item["name"], *ids[:1])
    if stix_type == "location":
        return pycti.Location.generate_id(
            item["name"], "Country" if "country" in item else "Region"
        )
    if stix_type == "note":
        return pycti.Note.generate_id_from_data(item)
    if stix_type == "software":
        return stix2.Software(name=item["name"].lower()).id
    if stix_type == "marking-definition":
        return item["id"]
    return stix2.parse({key: value for key, value in item.items() if key != "id"}).id


def iter_errors(path):
    """Yield a message for each validation, id, reference and MISP import error in a bundle."""
    bundle = json.loads(path.read_bytes())
    result = validate_instance(
        bundle, ValidationOptions(version="2.1", strict=True, disabled="103")
    )
    extension_ids = {item["id"] for item in bundle["objects"] if is_opencti_extension(item)}
    for message in map(str, [*result.errors, *result.warnings]):
        if not ("{202}" in message and message.partition(":")[0] in extension_ids):
            yield message
    ids = {item["id"] for item in bundle["objects"]}
    for item in bundle["objects"]:
        if item["id"] != get_opencti_id(item):
            yield f"{item['id']} should be {get_opencti_id(item)}"
        for key, value in item.items():
            if not key.endswith(("_ref", "_refs")):
                continue
            for reference in [value] if key.endswith("_ref") else value:
                if reference not in ids:
                    yield f"{item['id']} refers to a missing {reference}"
    with tempfile.TemporaryDirectory() as directory:
        import_result = stix_2_to_misp(path, output_dir=Path(directory), debug=True)
        events = [json.loads(event.read_bytes()) for event in Path(directory).iterdir()]
    if not events or any(event.get("Event", event).get("published") for event in events):
        yield "misp-stix wrote no event, or a published one"
    if not import_result.get("success") or import_result.get("errors"):
        yield f"misp-stix: {import_result}"


if __name__ == "__main__":
    print(json.dumps({name: list(iter_errors(Path(name))) for name in sys.argv[1:]}, indent=1))
