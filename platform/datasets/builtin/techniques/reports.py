"""Reports whose sentences people labelled with techniques: TRAM2 and AnnoCTR."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from threatweave.models.data.attack import Technique, get_parent_id, index_techniques
from threatweave.models.data.records import Entity, Record
from threatweave.platform.datasets.builtin.markup import strip_markup
from threatweave.platform.datasets.corpus import Splits
from threatweave.platform.datasets.diagnostics import Diagnostics
from threatweave.platform.datasets.download import fetch_files, read_checksums

type LabelledSentence = tuple[str, Collection[str]]

_TRAM2 = (
    "center-for-threat-informed-defense/tram/f29793d8d665f7f552898696e00065ef24a29a20/"
    "data/tram2-data/multi_label.json"
)
# The titles of the test reports of Büchel et al.
_TRAM2_TEST_TITLES = Path(__file__).with_name("tram2-test-reports.txt")
_TRAM2_DEV_COUNT = 24
_ANNOCTR_LINK_DIRECTORY = "all/linking_mitre_only"
_ANNOCTR_TEST_COUNT = 14
_ANNOCTR_DEV_COUNT = 12
_SENTENCE_SEPARATOR = "\n\n"


def read_tram2(techniques: Iterable[Technique]) -> Splits:
    """Read one record per TRAM2 report, with dev reports held out from the training reports."""
    techniques_by_id = index_techniques(techniques)
    (path,) = fetch_files([_TRAM2])
    reports: dict[str, list[LabelledSentence]] = defaultdict(list)
    label_scope: set[str] = set()
    for row in json.loads(path.read_bytes()):
        labels = {techniques_by_id[label].id for label in row["labels"]}
        reports[row["doc_title"].strip()].append((row["sentence"], labels))
        label_scope |= labels
    test_titles = _TRAM2_TEST_TITLES.read_text("utf-8").splitlines()
    titles = _sort_by_hash(reports.keys() - test_titles)
    titles_by_split = {
        "train": titles[_TRAM2_DEV_COUNT:],
        "dev": titles[:_TRAM2_DEV_COUNT],
        "test": test_titles,
    }
    return _build_splits(dict(reports), titles_by_split, label_scope)


def find_tram2_url(report: Record) -> str | None:
    """Return the source URL that the first sentence of a TRAM2 report states, if it has one."""
    match = re.search(r"url: (\S+)", report.text.partition(_SENTENCE_SEPARATOR)[0])
    return match[1].rstrip("/") if match else None


def read_annoctr(techniques: Sequence[Technique], diagnostics: Diagnostics) -> Splits:
    """Read and split AnnoCTR's 70 training reports, which are labelled with parent techniques."""
    techniques_by_id = index_techniques(techniques)
    link_names = [name for name in read_checksums() if _ANNOCTR_LINK_DIRECTORY in name]
    text_names = [
        name.replace(_ANNOCTR_LINK_DIRECTORY, "text/train").removesuffix(".json") + ".txt"
        for name in link_names
    ]
    reports = {
        PurePosixPath(name).stem: _read_annoctr_report(text, links, techniques_by_id, diagnostics)
        for name, text, links in zip(
            link_names, fetch_files(text_names), fetch_files(link_names), strict=True
        )
    }
    names = _sort_by_hash(reports)
    held_out_count = _ANNOCTR_TEST_COUNT + _ANNOCTR_DEV_COUNT
    names_by_split = {
        "train": names[held_out_count:],
        "dev": names[_ANNOCTR_TEST_COUNT:held_out_count],
        "test": names[:_ANNOCTR_TEST_COUNT],
    }
    parent_ids = {get_parent_id(technique.id) for technique in techniques}
    return _build_splits(reports, names_by_split, parent_ids)


def _read_annoctr_report(
    text_path: Path,
    links_path: Path,
    techniques_by_id: Mapping[str, Technique],
    diagnostics: Diagnostics,
) -> list[LabelledSentence]:
    """Label each line of a report. A link quotes its sentence, with unreliable whitespace."""
    lines = text_path.read_text("utf-8").split("\n")
    keys = ["".join(line.split()) for line in lines]
    labels: list[set[str]] = [set() for _ in lines]
    for link in map(json.loads, links_path.read_bytes().splitlines()):
        if link["entity_type"] != "TECHNIQUE":
            continue
        label = link["label_link"].partition("/techniques/")[2].strip("/").replace("/", ".")
        if label not in techniques_by_id:
            diagnostics.add("Skipped, links to no current Enterprise technique", text_path.stem)
            continue
        quote = "".join(f"{link['context_left']}{link['mention']}{link['context_right']}".split())
        indices = [index for index, key in enumerate(keys) if quote == key]
        indices = indices or [index for index, key in enumerate(keys) if quote in key][:1]
        if not indices:
            diagnostics.add("Skipped, links whose sentence is not in the report", text_path.stem)
        for index in indices:
            labels[index].add(get_parent_id(techniques_by_id[label].id))
    return list(zip(map(strip_markup, lines), labels, strict=True))


def _sort_by_hash(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())


def _build_splits(
    reports: Mapping[str, Sequence[LabelledSentence]],
    names_by_split: Mapping[str, Sequence[str]],
    label_scope: Collection[str],
) -> Splits:
    scope = tuple(sorted(label_scope))
    return {
        split: [_build_report(name, reports[name], scope) for name in names]
        for split, names in names_by_split.items()
    }


def _build_report(
    name: str, sentences: Iterable[LabelledSentence], label_scope: tuple[str, ...]
) -> Record:
    """Join `sentences` into one record, in which each label is an entity over its sentence."""
    texts: list[str] = []
    entities: list[Entity] = []
    offset = 0
    for sentence, labels in sentences:
        if text := sentence.strip():
            texts.append(text)
            entities += [Entity(offset, offset + len(text), label) for label in sorted(labels)]
            offset += len(text) + len(_SENTENCE_SEPARATOR)
    return Record(
        id=name,
        document=name,
        text=_SENTENCE_SEPARATOR.join(texts),
        entities=tuple(entities),
        label_scope=label_scope,
        blocks=(),  # headings cannot be inferred from one sentence per line
    )
