"""Whole reports: bundled standoff labels joined with the downloaded reports."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from threatweave.models.data.records import BlockKind, Record
from threatweave.platform.datasets.builtin.labelled_blocks import build_report_record
from threatweave.platform.datasets.builtin.threat_reports.source_text import split_blocks
from threatweave.platform.datasets.download import fetch_files

ANNOCTR = "boschresearch/anno-ctr-lrec-coling-2024/d510b6949e1938d47c93a43eedd562dc538439dc"
LABEL_DIRECTORY = Path(__file__).with_name("labels")

_MARKDOWN_DIRECTORIES = {
    "annoctr_extra": f"{ANNOCTR}/AnnoCTR/all/text",
    "cisa": "xerj-org/corpus-cisa/edfa369426f26b2eb679357d24b0d37506696cd1/alerts",
}
_KEV_CATALOG = (
    "cisagov/kev-data/8480c62a1851ed79b5f76a8ea4180f740f279553/known_exploited_vulnerabilities.json"
)


def build_report_records(file_stem: str) -> list[Record]:
    """Return one record for each report that `labels/documents-{file_stem}.jsonl` labels."""
    lines = (LABEL_DIRECTORY / f"documents-{file_stem}.jsonl").read_bytes().splitlines()
    reports = [json.loads(line) for line in lines]
    blocks = _fetch_blocks(reports)
    return [
        build_report_record(
            f"{labels['source']}/{labels['document']}", blocks[labels["document"]], labels
        )
        for labels in reports
    ]


def _fetch_blocks(reports: Sequence[dict[str, Any]]) -> dict[str, list[tuple[BlockKind, str]]]:
    """Return the blocks of `reports`, by document name."""
    sources = {
        labels["document"]: f"{_MARKDOWN_DIRECTORIES[labels['source']]}/{labels['document']}"
        for labels in reports
        if labels["source"] != "kev"
    }
    blocks = {
        name: split_blocks(path.read_bytes().decode())
        for name, path in zip(sources, fetch_files(list(sources.values())), strict=True)
    }
    if len(sources) < len(reports):
        (catalog_path,) = fetch_files([_KEV_CATALOG])
        for entry in json.loads(catalog_path.read_bytes())["vulnerabilities"]:
            title = " ".join([entry["cveID"], *entry["vulnerabilityName"].split()])
            description = " ".join(entry["shortDescription"].split())
            blocks[entry["cveID"]] = [("title", title), ("paragraph", description)]
    return blocks
