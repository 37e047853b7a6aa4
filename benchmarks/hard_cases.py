"""Checks a trained model on known hard cases, and compares one report across file formats.

python benchmarks/hard_cases.py MODEL [REPORT...]
"""

import sys
from hashlib import sha256
from itertools import combinations
from pathlib import Path

from threatweave.models.joint.antecedents import THREAT_TYPES
from threatweave.serve import Extractor
from threatweave.serve.documents import read_document
from threatweave.serve.graph.entity_linking import EntityLinker, normalize_name
from threatweave.serve.graph.types import Analysis
from threatweave.serve.registry.resolver import resolve_model

type NameTriple = tuple[str, str, str]

FILLER = "the analysts then went on to review the remaining logs in some detail " * 231
KAZUAR_TRIPLES = {("Turla", "uses", "Kazuar")}
SUBJECT = "Copper Heron"
INTRODUCTION = f"{SUBJECT} is an espionage group."
COUNTRIES = "Germany", "Poland", "Japan", "Brazil"
DOMAINS = "update-glimmer.com", "cdn-heron.net", "static-files.top"
HASHES = [sha256(f"sample {index}".encode()).hexdigest() for index in range(2)]
# Model-written Markdown texts, each with its expected triples.
CASES: dict[str, tuple[str, set[NameTriple]]] = {
    "invisible characters": ("⚠️ 😀 AP\u200bT28 used X\u2011Agent.", {("APT28", "uses", "X-Agent")}),
    "after 3,000 words": (f"{FILLER}. Turla deployed Kazuar.", KAZUAR_TRIPLES),
    "with no full stop": (f"{FILLER} Turla deployed Kazuar", KAZUAR_TRIPLES),
    "two lists": (
        "APT28 and APT29 used Mimikatz and PsExec.",
        {(actor, "uses", tool) for actor in ("APT28", "APT29") for tool in ("Mimikatz", "PsExec")},
    ),
    "an alias": (
        "Mustang Panda (aka TA416) used PlugX. MUSTANG PANDA returned.",
        {("Mustang Panda", "uses", "PlugX")},
    ),
    "a vulnerability": (
        "APT28 exploited CVE-2023-23397.",
        {("APT28", "exploits", "CVE-2023-23397")},
    ),
    "common words": ("Contact us at noon; the net effect is a new page.", set()),
    "lookalikes": ("It holds payload.zip, needs ASP.NET and is version 10.2.0.1.", set()),
    "a generic subject": (
        f"{INTRODUCTION} The actors exploited CVE-2023-38831 and used Impacket.",
        {(SUBJECT, "exploits", "CVE-2023-38831"), (SUBJECT, "uses", "Impacket")},
    ),
    "a bulleted list": (
        f"{SUBJECT} has targeted entities in the following countries:\n\n"
        + "".join(f"- {country}\n" for country in COUNTRIES),
        {(SUBJECT, "targets", country) for country in COUNTRIES},
    ),
    "domains under a heading": (
        "## GlimmerRAT C2 domains\n\n" + "".join(f"- {domain}\n" for domain in DOMAINS),
        {(domain, "indicates", "GlimmerRAT") for domain in DOMAINS},
    ),
    "a table row": (
        f"# {SUBJECT}\n\n{INTRODUCTION}\n\n| Tactic | ID | Use |\n|---|---|---|\n"
        "| Lateral Movement | TA0008 | Used Impacket and PsExec. |",
        {(SUBJECT, "uses", "Impacket"), (SUBJECT, "uses", "PsExec")},
    ),
    "hashes after a lead-in": (
        "SHA256 hashes for Glimmer ransomware samples:\n\n" + "\n\n".join(HASHES),
        {(digest, "indicates", "Glimmer") for digest in HASHES},
    ),
    "a byline": ("By Marta Quill, Dev Okafor and Lin Harrow", set()),
    "API names": ("Glimmer has called GetLogicalDrives and ShellExecuteW.", set()),
    "an advertisement": ("Northgate CloudShield protects you. Request a demo today.", set()),
    "a denial": ("APT28 did not use Emotet.", set()),
    "no evidence": (f"We found no evidence that {SUBJECT} used Cobalt Strike.", set()),
    "advice": (f"To defend against {SUBJECT}, enable network segmentation.", set()),
    "a date of discovery": (f"In December 2018, Northgate identified {SUBJECT}.", set()),
}
# The threat nodes that a case may have besides those in its expected triples.
UNRELATED_THREATS = {SUBJECT, "Glimmer", "APT28", "Emotet", "Cobalt Strike"}
CASES_WITHOUT_NODES = {"common words", "lookalikes"}


def get_triples(analysis: Analysis) -> set[NameTriple]:
    """Return each edge as (head name, relation type, tail name)."""
    nodes = analysis.nodes
    return {(nodes[edge.head].name, edge.type, nodes[edge.tail].name) for edge in analysis.edges}


def check_cases(model_name: str) -> None:
    """Print whether the model extracts exactly the expected triples, and no other threat."""
    # An empty linker keeps the node names as they are written in the cases.
    extractor = Extractor(resolve_model(model_name), linker=EntityLinker(), techniques="off")
    for name, (text, expected) in CASES.items():
        analysis = extractor.analyse([read_document("case.md", text.encode())])
        predicted = get_triples(analysis)
        node_labels = [f"{node.name} ({node.type})" for node in analysis.nodes]
        threats = {node.name for node in analysis.nodes if node.type in THREAT_TYPES}
        is_correct = predicted == expected and threats <= UNRELATED_THREATS.union(*expected)
        if name in CASES_WITHOUT_NODES:
            is_correct = not analysis.nodes
        status = "correct" if is_correct else f"INCORRECT: {sorted(predicted)}"
        print(f"{name}: {status}; nodes: {', '.join(node_labels) or 'none'}")


def compare_reports(model_name: str, paths: list[Path]) -> None:
    """Print the Jaccard similarity of the edge sets of each pair of reports."""
    extractor = Extractor.load(model_name)
    triples_by_file = {}
    for path in paths:
        analysis = extractor.analyse([read_document(path.name, path.read_bytes())])
        triples_by_file[path.name] = {
            (normalize_name(head), relation_type, normalize_name(tail))
            for head, relation_type, tail in get_triples(analysis)
        }
        print(f"{path.name}: {len(analysis.nodes)} nodes, {len(analysis.edges)} edges")
    for first, second in combinations(triples_by_file, 2):
        shared_count = len(triples_by_file[first] & triples_by_file[second])
        union_count = len(triples_by_file[first] | triples_by_file[second])
        similarity = shared_count / max(union_count, 1)
        print(
            f"{first} and {second} share {shared_count} of {union_count} edges ({similarity:.0%})"
        )


if __name__ == "__main__":
    check_cases(sys.argv[1])
    compare_reports(sys.argv[1], [Path(argument) for argument in sys.argv[2:]])
