"""Map TLP levels to the marking definitions that STIX predefines."""

from threatweave.serve.outputs.stix.objects import StixObject

_TLP_1_MARKING_UUIDS = {
    "WHITE": "613f2e26-407d-48c7-9eca-b8e91df99dc9",
    "GREEN": "34098fce-860f-48ae-8e50-ebd3cc5e41da",
    "AMBER": "f88d31f6-486f-44da-b317-01333bde0b82",
    "RED": "5e57c739-391a-4eb3-b6be-7d15ca92d5ed",
}
_TLP_2_EXTENSION_ID = "extension-definition--60a3c5c5-0d10-413e-aab3-9e08dde9e88d"
_AMBER_STRICT_MARKING: StixObject = {
    "type": "marking-definition",
    "spec_version": "2.1",
    "id": "marking-definition--939a9414-2ddd-4d32-a0cd-375ea402b003",
    "created": "2022-10-01T00:00:00.000Z",
    "name": "TLP:AMBER+STRICT",
    "extensions": {
        _TLP_2_EXTENSION_ID: {"extension_type": "property-extension", "tlp_2_0": "amber+strict"}
    },
}


def get_marking_definitions(tlp: str | None) -> list[StixObject]:
    """Return the marking definitions for the level `tlp`.

    AMBER+STRICT also gets AMBER, so that a platform without TLP 2.0 still restricts it.
    """
    if tlp is None:
        return []
    level = {"CLEAR": "WHITE", "AMBER+STRICT": "AMBER"}.get(tlp, tlp)
    marking = {
        "type": "marking-definition",
        "spec_version": "2.1",
        "id": f"marking-definition--{_TLP_1_MARKING_UUIDS[level]}",
        "created": "2017-01-20T00:00:00.000Z",
        "definition_type": "tlp",
        "name": f"TLP:{level}",
        "definition": {"tlp": level.lower()},
    }
    return [marking, _AMBER_STRICT_MARKING] if tlp == "AMBER+STRICT" else [marking]
