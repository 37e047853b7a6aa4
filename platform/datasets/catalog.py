"""Resolution of `--data` to a corpus: a built-in name, or labelled files at a path."""

import logging
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from threatweave.models.common.errors import UserError, make_unknown_name_error
from threatweave.platform.datasets.builtin import benchmarks, starter, techniques, threat_reports
from threatweave.platform.datasets.builtin.techniques.attack import load_techniques
from threatweave.platform.datasets.cache import CorpusBuilder, load_cached_splits
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.datasets.diagnostics import Diagnostics
from threatweave.platform.datasets.discovery import UNSPLIT, read_splits
from threatweave.platform.datasets.formats.builder import is_negative_label
from threatweave.platform.datasets.schema_file import SchemaFile, find_schema_file, read_schema_file
from threatweave.platform.datasets.splitting import hold_out_documents, split_into_passages

logger = logging.getLogger(__name__)

_HOLDOUT_FRACTIONS = {"dev": 0.1}


class BuiltinCorpus(NamedTuple):
    """A corpus that `--data` accepts by name."""

    build_splits: CorpusBuilder
    description: str
    has_technique_labels: bool = False


CORPORA = {
    "starter": BuiltinCorpus(
        starter.build_starter, "model-written, invented statements; for trying the product only"
    ),
    "threat-reports": BuiltinCorpus(
        threat_reports.build_threat_reports, "real threat reports, model-labelled"
    ),
    "threat-documents": BuiltinCorpus(
        threat_reports.build_threat_documents,
        "whole threat reports, model-labelled; dev and test only",
    ),
    "threat-vulnerabilities": BuiltinCorpus(
        threat_reports.build_threat_vulnerabilities,
        "threat text about vulnerabilities, model-labelled; test only",
    ),
    "tram2": BuiltinCorpus(
        techniques.build_tram2, "reports with 50 ATT&CK techniques, MITRE CTID", True
    ),
    "annoctr-techniques": BuiltinCorpus(
        techniques.build_annoctr_techniques, "reports with parent techniques, Lange et al.", True
    ),
    "attack-techniques": BuiltinCorpus(
        techniques.build_attack_techniques, "TRAM2, AnnoCTR and ATT&CK; train and dev only", True
    ),
    "captier": BuiltinCorpus(benchmarks.build_captier, "ATT&CK group descriptions, Qi et al."),
    "ladder": BuiltinCorpus(
        benchmarks.build_ladder, "marked pairs from malware reports, Alam et al."
    ),
    "scierc": BuiltinCorpus(benchmarks.build_scierc, "scientific abstracts, Luan et al. 2018"),
    "conll04": BuiltinCorpus(benchmarks.build_conll04, "news, Roth and Yih 2004"),
    "semeval": BuiltinCorpus(benchmarks.build_semeval, "marked pairs, SemEval-2010 Task 8"),
    "nyt": BuiltinCorpus(benchmarks.build_nyt, "news, as in CoType; test only"),
    "nyt24": BuiltinCorpus(benchmarks.build_nyt24, "news, as in CasRel"),
}


def load_corpus(source: str, schema_path: Path | None = None) -> Corpus:
    """Load a corpus for training: read it, ensure a dev split, and log its diagnostics."""
    corpus = ensure_dev_split(read_corpus(source, schema_path))
    log_diagnostics(corpus)
    if corpus.splits.get("train") and not corpus.splits["dev"]:
        raise UserError(f"{source} is too small to train on: no record can be held out for dev.")
    return corpus


def read_corpus(source: str, schema_path: Path | None = None) -> Corpus:
    """Read the built-in corpus or the path `source`, without changing its splits.

    Files whose names specify no split are returned as the single split `UNSPLIT`.
    """
    if source in CORPORA:
        builtin = CORPORA[source]
        splits, diagnostics = load_cached_splits(source, builtin.build_splits)
        corpus = Corpus(source, splits, builtin.description, diagnostics=diagnostics)
        if builtin.has_technique_labels:
            corpus = replace(corpus, techniques=load_techniques())
    else:
        path = Path(source).expanduser()
        if not source or not path.exists():
            raise make_unknown_name_error("corpus or path", source, CORPORA)
        if schema_path is None and path.is_dir():
            schema_path = find_schema_file(path)
        diagnostics = Diagnostics()
        splits = read_splits(path, diagnostics)
        corpus = Corpus(_derive_corpus_name(path), splits, diagnostics=diagnostics)
    schema_file = read_schema_file(schema_path) if schema_path else SchemaFile()
    _check_labels(corpus, schema_file, source, schema_path)
    splits = {
        split: [schema_file.drop_negative_relations(record) for record in records]
        for split, records in corpus.splits.items()
    }
    return replace(corpus, splits=splits, schema_file=schema_file)


def ensure_dev_split(corpus: Corpus) -> Corpus:
    """Return `corpus` with 10% of its training documents held out, if it has no dev split."""
    splits = {
        "train" if split == UNSPLIT else split: records for split, records in corpus.splits.items()
    }
    train_records = splits.pop("train", None)
    dev_records = splits.pop("dev", None)
    if not train_records or dev_records:
        return corpus
    new_splits = hold_out_documents(train_records, _HOLDOUT_FRACTIONS, corpus.diagnostics)
    if not new_splits["dev"]:
        corpus.diagnostics.add("Split by sentence, since there is only one document", corpus.name)
        passages = [
            passage for record in train_records for passage in split_into_passages(record, None)
        ]
        new_splits = hold_out_documents(passages, _HOLDOUT_FRACTIONS, corpus.diagnostics)
    if dev_count := len(new_splits["dev"]):
        logger.info("%s has no dev split; records held out: %d.", corpus.name, dev_count)
    return replace(corpus, splits=new_splits | splits)


def prepare_for_scoring(corpus: Corpus, split: str) -> Corpus:
    """Return the corpus on which to score `split`. An unsplit corpus is scored in full."""
    if UNSPLIT in corpus.splits:
        return replace(corpus, splits={split: corpus.splits[UNSPLIT]})
    return corpus if split == "test" else ensure_dev_split(corpus)


def log_diagnostics(corpus: Corpus) -> None:
    """Log one warning for each kind of diagnostic that reading `corpus` produced."""
    for line in corpus.diagnostics.format_lines():
        logger.warning("%s", line)


def _derive_corpus_name(path: Path) -> str:
    """Return a name that is valid in registry URIs and differs from every built-in name."""
    name = re.sub(r"[^A-Za-z0-9_]+", "-", path.resolve().stem).strip("-") or "corpus"
    return f"local-{name}" if name in CORPORA else name


def _check_labels(
    corpus: Corpus, schema_file: SchemaFile, source: str, schema_path: Path | None
) -> None:
    """Add a diagnostic for each label that is probably misspelled or a negative class."""
    records = corpus.list_records()
    entity_labels = {entity.type for record in records for entity in record.entities}
    relation_labels = {relation.type for record in records for relation in record.relations}
    declared_labels = schema_file.collect_labels()
    diagnostics = corpus.diagnostics
    for label in sorted(declared_labels - entity_labels - relation_labels):
        diagnostics.add("Schema labels that are not in the data", f"{schema_path}, {label!r}")
    for label in sorted(relation_labels - declared_labels):
        if label == "0" or is_negative_label(label):
            kind = "Read as relations, labels that may mean none (see no_relation in docs/data.md)"
            diagnostics.add(kind, f"{source}, {label!r}")
    for labels in (entity_labels, relation_labels):
        for first, second in pairwise(sorted(labels, key=lambda label: (label.lower(), label))):
            if first.lower() == second.lower():
                kind = "Kept distinct, labels that differ only in case"
                diagnostics.add(kind, f"{source}, {first!r} {second!r}")
