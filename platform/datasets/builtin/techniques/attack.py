"""Enterprise ATT&CK's STIX bundle: the technique catalog, and text that describes techniques."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from threatweave.models.data.attack import NOT_IN_USE, Technique
from threatweave.models.data.records import Entity, Record
from threatweave.models.text.sentences import split_sentences
from threatweave.platform.datasets.builtin.markup import strip_markup
from threatweave.platform.datasets.download import fetch_files

type StixObject = dict[str, Any]

_BUNDLE = (
    "mitre/cti/136ba750978a18886b2b64903ee4190d8472b910/enterprise-attack/enterprise-attack.json"
)
# Later sentences of a description often compare the technique with others.
_DESCRIPTION_SENTENCE_COUNT = 5


class AttackBundle:
    """The pinned release of Enterprise ATT&CK."""

    def __init__(self) -> None:
        (path,) = fetch_files([_BUNDLE])
        self._objects: list[StixObject] = json.loads(path.read_bytes())["objects"]
        patterns = [item for item in self._objects if item["type"] == "attack-pattern"]
        self._attack_ids: dict[str, str] = {
            pattern["id"]: pattern["external_references"][0]["external_id"] for pattern in patterns
        }
        self._current_patterns = {
            self._attack_ids[pattern["id"]]: pattern
            for pattern in patterns
            if not pattern.get("revoked") and not pattern.get("x_mitre_deprecated")
        }

    def list_techniques(self) -> tuple[Technique, ...]:
        """Return the current techniques, each with the ids that were revoked in its favor."""
        successors = {
            self._attack_ids[relationship["source_ref"]]: target_id
            for relationship, target_id in self._iter_relationships("revoked-by")
        }
        revoked_ids = defaultdict(list)
        for revoked_id, successor_id in sorted(successors.items()):
            while successor_id in successors:
                successor_id = successors[successor_id]
            revoked_ids[successor_id].append(revoked_id)
        return tuple(
            Technique(
                id=technique_id,
                name=pattern["name"],
                tactics=tuple(phase["phase_name"] for phase in pattern["kill_chain_phases"]),
                revoked_ids=tuple(revoked_ids[technique_id]),
            )
            for technique_id, pattern in sorted(self._current_patterns.items())
        )

    def build_procedures(self, excluded_urls: Collection[str]) -> list[Record]:
        """Return the procedure examples, except those that cite one of `excluded_urls`."""
        records = []
        for relationship, technique_id in self._iter_relationships("uses"):
            references = relationship.get("external_references", ())
            urls = {reference.get("url", "").rstrip("/") for reference in references}
            text = _read_description(relationship)
            if text and technique_id in self._current_patterns and urls.isdisjoint(excluded_urls):
                records.append(build_example(text, technique_id))
        return records

    def build_descriptions(self) -> list[Record]:
        """Return each technique's name and the first sentences of its description."""
        records = []
        for technique_id, pattern in self._current_patterns.items():
            description = _read_description(pattern)
            sentences = split_sentences(description)[:_DESCRIPTION_SENTENCE_COUNT]
            texts = [pattern["name"], *(description[span.start : span.end] for span in sentences)]
            records += [build_example(text, technique_id) for text in texts]
        return records

    def build_mitigations(self) -> list[Record]:
        """Return the mitigation advice, which is a negative example of every technique."""
        relationships = self._iter_relationships("mitigates")
        texts = dict.fromkeys(_read_description(relationship) for relationship, _ in relationships)
        return [build_example(text, NOT_IN_USE, is_exhaustive=True) for text in texts if text]

    def _iter_relationships(self, relationship_type: str) -> Iterator[tuple[StixObject, str]]:
        """Yield the relationships of this type that target a technique, each with its id."""
        for item in self._objects:
            if item.get("relationship_type") != relationship_type:
                continue
            if technique_id := self._attack_ids.get(item["target_ref"]):
                yield item, technique_id


def load_techniques() -> tuple[Technique, ...]:
    """Return the current techniques of Enterprise ATT&CK."""
    return AttackBundle().list_techniques()


def build_example(text: str, label: str, *, is_exhaustive: bool = False) -> Record:
    """Label all of `text` with `label`. Unless `is_exhaustive`, other labels may also apply."""
    entities = (Entity(0, len(text), label),)
    return Record(text=text, entities=entities, label_scope=None if is_exhaustive else ())


def _read_description(item: StixObject) -> str:
    return re.sub(r"</?code>|`", "", strip_markup(item.get("description", ""))).strip()
