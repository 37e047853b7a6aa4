"""MITRE ATT&CK techniques as labels."""

from collections.abc import Iterable

from threatweave.models.common.config import Settings

# The label of a sentence that gives mitigation advice or denies a behavior.
NOT_IN_USE = "not-in-use"


class Technique(Settings):
    """A technique or sub-technique of Enterprise ATT&CK."""

    id: str
    name: str
    tactics: tuple[str, ...] = ()  # ATT&CK's short names, such as "credential-access"
    revoked_ids: tuple[str, ...] = ()  # the ids that this technique replaced


def get_parent_id(technique_id: str) -> str:
    """Return the id of a sub-technique's parent. Any other id is returned unchanged."""
    return technique_id.partition(".")[0]


def include_parent_ids(technique_ids: Iterable[str]) -> set[str]:
    """Return `technique_ids` together with the parent of each sub-technique."""
    return {id_ for child_id in technique_ids for id_ in (child_id, get_parent_id(child_id))}


def index_techniques(techniques: Iterable[Technique]) -> dict[str, Technique]:
    """Map each current id to its technique, and each revoked id to its successor."""
    return {
        id_: technique for technique in techniques for id_ in (technique.id, *technique.revoked_ids)
    }
