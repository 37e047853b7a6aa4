"""Score the armed indicators of nine CISA advisories against a model-made judgement.

A language model read the advisories and listed the values that they call malicious, before the
extractor's output was seen. No person reviewed the list. It is stored as truncated SHA-256 digests
of the canonical values. Run `python benchmarks/indicator_roles.py`; it needs no trained model.
"""

import hashlib
import json
from collections import Counter
from pathlib import Path, PurePath

from threatweave.models.data.records import Record
from threatweave.models.text.indicators import INDICATOR_TYPE, find_pattern_matches
from threatweave.platform.datasets.download import fetch_files, read_checksums
from threatweave.serve.documents.discovery import read_reports
from threatweave.serve.graph.indicators.nodes import find_artifact_roles
from threatweave.serve.graph.indicators.roles import assign_roles

JUDGEMENT_PATH = Path(__file__).with_name("indicator_roles.json")
GROUPS = ("network and hash", "host artifact")


def hash_value(value: str) -> str:
    """Return the digest by which the judgement refers to `value`."""
    return hashlib.sha256(value.lower().encode()).hexdigest()[:12]


def find_armed_values(record: Record) -> dict[str, set[str]]:
    """Return the malicious indicators of `record`, by group."""
    matches = [m for m in find_pattern_matches(record.text) if m.entity_type == INDICATOR_TYPE]
    roles = assign_roles(record, matches).items()
    artifact_roles = [(match.value, role) for match, role in find_artifact_roles(record)]
    return {
        group: {value for value, role in pairs if role == "malicious"}
        for group, pairs in zip(GROUPS, (roles, artifact_roles), strict=True)
    }


def main() -> None:
    """Print each disagreement, then precision and recall."""
    judgement = json.loads(JUDGEMENT_PATH.read_bytes())
    names = [name for name in read_checksums() if PurePath(name).stem in judgement]
    assert len(names) == len(judgement)
    counts = {group: Counter[str]() for group in GROUPS}
    for path in fetch_files(names):
        ((_, record),) = read_reports(path)
        for group, armed_values in find_armed_values(record).items():
            expected = set(judgement[path.stem].get(group, "").split())
            armed = {hash_value(value): value for value in armed_values}
            correct_count = len(expected & armed.keys())
            counts[group].update(armed=len(armed), expected=len(expected), correct=correct_count)
            for digest in sorted(expected ^ armed.keys()):
                print(
                    path.stem,
                    f"wrongly armed: {armed[digest]}" if digest in armed else f"missed: {digest}",
                )
    for group, count in [*counts.items(), ("all", sum(counts.values(), Counter[str]()))]:
        correct, armed_count, expected_count = count["correct"], count["armed"], count["expected"]
        print(
            f"{group}: precision {correct}/{armed_count} = {correct / max(armed_count, 1):.1%}, "
            f"recall {correct}/{expected_count} = {correct / expected_count:.1%}"
        )


if __name__ == "__main__":
    main()
