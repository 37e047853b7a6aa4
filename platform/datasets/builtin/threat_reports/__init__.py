"""The `threat-reports` corpus: bundled standoff labels joined with downloaded source texts."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from threatweave.models.data.records import Entity, Record, Relation
from threatweave.platform.datasets.builtin.markup import strip_markup
from threatweave.platform.datasets.builtin.threat_reports.documents import (
    ANNOCTR,
    LABEL_DIRECTORY,
    build_report_records,
)
from threatweave.platform.datasets.corpus import Splits
from threatweave.platform.datasets.diagnostics import Diagnostics
from threatweave.platform.datasets.download import fetch_files

type DocumentLabels = dict[str, Any]

_GALAXY = "MISP/misp-galaxy/9434ace4eb925c9a1c9b3bccf014a25f9d14f0b0"


def build_threat_reports(diagnostics: Diagnostics) -> Splits:
    """Build `threat-reports`: sentences in every split, and whole reports in train."""
    splits = _build_splits({"train": ("train", "more-train"), "dev": ("dev",), "test": ("test",)})
    splits["train"] += build_report_records("train")
    return splits


def build_threat_documents(diagnostics: Diagnostics) -> Splits:
    """Build the dev and test splits of whole reports, disjoint from `threat-reports`."""
    return {split: build_report_records(split) for split in ("dev", "test")}


def build_threat_vulnerabilities(diagnostics: Diagnostics) -> Splits:
    """Build a test split of galaxy entries on vulnerabilities, disjoint from `threat-reports`."""
    return _build_splits({"test": ("vulnerabilities",)})


def _build_splits(label_file_stems: Mapping[str, Sequence[str]]) -> Splits:
    labels_by_split = {split: _read_labels(stems) for split, stems in label_file_stems.items()}
    all_documents = [labels for documents in labels_by_split.values() for labels in documents]
    texts = _fetch_source_texts(all_documents)
    return {
        split: [record for labels in documents for record in _build_records(labels, texts)]
        for split, documents in labels_by_split.items()
    }


def _read_labels(file_stems: Sequence[str]) -> list[DocumentLabels]:
    paths = [LABEL_DIRECTORY / f"{stem}.jsonl" for stem in file_stems]
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]


def _fetch_source_texts(documents: Sequence[DocumentLabels]) -> dict[str, str]:
    """Return the source texts of `documents`, keyed by `source/document`."""
    report_names = [labels["document"] for labels in documents if labels["source"] == "annoctr"]
    report_paths = fetch_files([f"{ANNOCTR}/AnnoCTR/text/{name}" for name in report_names])
    texts = {
        f"annoctr/{name}": path.read_bytes().decode()
        for name, path in zip(report_names, report_paths, strict=True)
    }
    cluster_names = sorted({labels["source"] for labels in documents} - {"annoctr"})
    for path in fetch_files([f"{_GALAXY}/clusters/{name}.json" for name in cluster_names]):
        for entry in json.loads(path.read_bytes())["values"]:
            texts[f"{path.stem}/{entry['uuid']}"] = entry.get("description", "")
    return texts


def _build_records(labels: DocumentLabels, texts: Mapping[str, str]) -> list[Record]:
    document = f"{labels['source']}/{labels['document']}"
    text = strip_markup(texts[document])
    return [
        Record(
            id=f"{document}#{start}",
            document=document,
            text=text[start:end],
            entities=tuple(Entity(*entity) for entity in entities),
            relations=tuple(Relation(*relation) for relation in relations),
        )
        for start, end, entities, relations in labels["sentences"]
    ]
