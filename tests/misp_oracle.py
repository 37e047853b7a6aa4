"""Load MISP event files with PyMISP, and print what it read. It runs as `stix_oracle.py` does."""

import json
import sys

from pymisp import MISPEvent


def summarize_event(path):
    """Return the event's main fields. Raise if it violates MISP's types or object templates."""
    event = MISPEvent(strict_validation=True)
    event.load_file(path)
    for item in event.objects:
        item._strict = True  # loading skips the check of required attributes
        assert item._known_template and item._validate(), item.name
        assert item.template_uuid == item._definition["uuid"], item.name
        for attribute in item.attributes:
            definition = item._definition["attributes"][attribute.object_relation]
            assert attribute.type == definition["misp-attribute"], attribute.object_relation
    values = {attribute.uuid: attribute.value for attribute in event.attributes}
    values |= {item.uuid: item.attributes[0].value for item in event.objects}
    return {
        "info": event.info,
        "date": event.date.isoformat(),
        "published": event.published,
        "distribution": event.distribution,
        "tags": [tag.name for tag in event.tags],
        "armed": [attribute.value for attribute in event.attributes if attribute.to_ids],
        "unarmed": [attribute.value for attribute in event.attributes if not attribute.to_ids],
        "references": [
            [values[item.uuid], link.relationship_type, values[link.referenced_uuid], link.comment]
            for item in event.objects
            for link in item.references
        ],
    }


if __name__ == "__main__":
    print(json.dumps({name: summarize_event(name) for name in sys.argv[1:]}))
