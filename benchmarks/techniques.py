"""Technique mapping on CISA advisories whose ATT&CK ids are removed, and its cost.

Usage: python benchmarks/techniques.py TECHNIQUE_MODEL [--extractor MODEL]
"""

import argparse
import re
import time
from collections.abc import Sequence, Set

from threatweave.models.data.attack import get_parent_id, index_techniques
from threatweave.models.evaluation.label_sets import score_label_sets
from threatweave.platform.datasets.download import fetch_files, read_checksums
from threatweave.serve import Extractor
from threatweave.serve.documents import Document, read_document

_ADVISORY_PREFIX = "xerj-org/corpus-cisa/"
_TECHNIQUE_ID = r"T1\d{3}(?:\.\d{3})?"
_ANY_ATTACK_ID = r"(?:T\d{4}(?:\.\d{3})?|TA\d{4})"
_ATTACK_LINK = r"\[[^\[\]]*\]\(https://attack\.mitre\.org[^()]*\)"
_HARD_CASES = {
    "It dumped LSASS memory, installed web shells and moved laterally over RDP.": [
        "T1003.001",
        "T1021.001",
        "T1505.003",
    ],
    "We found no evidence that Copper Heron dumped LSASS memory.": [],
    "To defend against Copper Heron, disable RDP and block PowerShell.": [],
}


def predict_ids(classifier: Extractor, document: Document) -> set[str]:
    """Return the ids of the technique nodes of `document`."""
    return {node.link.id for node in classifier.analyse([document]).nodes if node.link}


def remove_attack_ids(markdown: str) -> str:
    """Remove each table that has an ATT&CK id, then ATT&CK links and the remaining ids."""

    def filter_table(table: re.Match[str]) -> str:
        return "" if re.search(_ANY_ATTACK_ID, table[0]) else table[0]

    text = re.sub(r"(?m)(?:^\|.*\n?)+", filter_table, markdown)
    text = re.sub(rf"{_ATTACK_LINK}|{_ANY_ATTACK_ID}", "", text)
    return re.sub(r" ?\[[\s,;]*\](?!\()", "", text)


def print_scores(title: str, gold: Sequence[Set[str]], predicted: Sequence[Set[str]]) -> None:
    """Print the mean precision, recall and F1 of the advisories."""
    scores = score_label_sets(gold, predicted)
    low, high = scores.f1_interval
    print(
        f"{title}: precision {scores.precision:.1f}, recall {scores.recall:.1f}, "
        f"F1 {scores.f1:.1f} ({low:.1f} to {high:.1f}); {scores.report_count} advisories, "
        f"{sum(map(len, gold))} removed ids, {sum(map(len, predicted))} predicted"
    )


def main() -> None:
    """Score the advisories that cite Enterprise techniques, and optionally time the classifier."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model of the techniques family")
    parser.add_argument("--extractor", help="also time this extractor with and without MODEL")
    arguments = parser.parse_args()
    classifier = Extractor.load(arguments.model)
    catalog = index_techniques(classifier.model.schema.techniques)
    documents: list[Document] = []
    gold = []
    for path in fetch_files([name for name in read_checksums() if _ADVISORY_PREFIX in name]):
        markdown = path.read_text("utf-8")
        cited_ids = re.findall(rf"(?<!/){_TECHNIQUE_ID}", markdown)  # not those in URLs
        if technique_ids := {catalog[id_].id for id_ in cited_ids if id_ in catalog}:
            documents.append(read_document(path.name, remove_attack_ids(markdown).encode()))
            gold.append(technique_ids)
    assert not any(re.search(_ANY_ATTACK_ID, document.text) for document in documents)
    predicted = [predict_ids(classifier, document) for document in documents]
    print_scores("Exact ids", gold, predicted)
    gold_parents = [set(map(get_parent_id, ids)) for ids in gold]
    print_scores("Parents", gold_parents, [set(map(get_parent_id, ids)) for ids in predicted])
    for text, expected_ids in _HARD_CASES.items():
        ids = sorted(predict_ids(classifier, Document(name="", text=text)))
        print("right" if ids == expected_ids else "WRONG", text, *ids)
    if arguments.extractor:
        seconds = []
        for techniques in ("off", arguments.model):
            extractor = Extractor.load(arguments.extractor, techniques=techniques)
            extractor.analyse(documents[2:3])  # warm-up
            start_time = time.process_time()
            extractor.analyse(documents[:3])
            seconds.append(time.process_time() - start_time)
        print(f"Extraction takes {seconds[1] / seconds[0] - 1:.0%} more CPU time with techniques.")


if __name__ == "__main__":
    main()
