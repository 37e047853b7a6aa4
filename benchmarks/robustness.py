"""Reports a model's F1 by publisher, on unseen names and on vulnerabilities, and its calibration.

python benchmarks/robustness.py MODEL [SPLIT]
python benchmarks/robustness.py --without PUBLISHER DIRECTORY     writes a training corpus
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from threatweave.models.base.predictor import Predictor
from threatweave.models.data.records import Entity, Record
from threatweave.models.evaluation.calibration import CalibrationSample, collect_samples
from threatweave.models.evaluation.metrics import score_records
from threatweave.models.joint.antecedents import THREAT_TYPES
from threatweave.platform.datasets.builtin.threat_reports.documents import build_report_records
from threatweave.platform.datasets.catalog import load_corpus, read_corpus
from threatweave.platform.datasets.formats.records import write_records
from threatweave.serve import Extractor
from threatweave.serve.graph.scoring import score_graphs

SCORE_BINS = ((0, 0.6), (0.6, 0.85), (0.85, 0.95), (0.95, 1))


def get_publisher(record: Record) -> str:
    """Return the publisher encoded in the record's document ID."""
    source, *path_parts = str(record.document).split("/")
    if source.startswith("annoctr"):
        return path_parts[-1].partition("_")[0]
    return "cisa" if source in ("cisa", "kev") else "galaxy"


def get_entity_name(record: Record, entity: Entity) -> str:
    """Return the case-folded text of `entity`."""
    return record.text[entity.start : entity.end].casefold()


def find_unseen_indices(record: Record, train_names: set[str]) -> set[int]:
    """Return the indices of the threat entities whose names are not in `train_names`."""
    return {
        index
        for index, entity in enumerate(record.entities)
        if entity.type in THREAT_TYPES and get_entity_name(record, entity) not in train_names
    }


def keep_unseen_entities(record: Record, train_names: set[str]) -> Record:
    """Return `record` with only its unseen threat entities, and no relations."""
    entities = tuple(record.entities[index] for index in find_unseen_indices(record, train_names))
    return replace(record, entities=entities, relations=(), inferred_relations=None)


def keep_unseen_relations(record: Record, train_names: set[str]) -> Record:
    """Return `record` with only the relations whose head or tail is an unseen threat entity."""
    indices = find_unseen_indices(record, train_names)
    relations = [
        relation for relation in record.relations if {relation.head, relation.tail} & indices
    ]
    return replace(record, relations=tuple(relations))


def print_calibration(kind: str, samples: Sequence[CalibrationSample]) -> None:
    """Print the mean score and the precision of each non-empty score bin."""
    for low, high in SCORE_BINS:
        if bin_samples := [sample for sample in samples if low < sample.scores[0] <= high]:
            mean_score = fmean(sample.scores[0] for sample in bin_samples)
            precision = fmean(sample.is_correct for sample in bin_samples)
            print(
                f"{kind} mean score {mean_score:.2f}: {precision:.0%} of {len(bin_samples)} correct"
            )


def write_corpus_without(excluded_publisher: str, output_directory: str) -> None:
    """Write threat-reports, without one publisher's records in its train and dev splits."""
    corpus = load_corpus("threat-reports")
    Path(output_directory).mkdir()
    for split in ("train", "dev"):
        records = [
            record
            for record in corpus.get_split(split)
            if get_publisher(record) != excluded_publisher
        ]
        write_records(records, Path(output_directory, f"{split}.jsonl"))
    # Training excludes the synthetic records that name a threat of these.
    held_out = corpus.get_split("test") + read_corpus("threat-documents").list_records()
    write_records(held_out, Path(output_directory, "test.jsonl"))


def print_document_scores(model: Predictor, split: str) -> None:
    """Print the document-level scores on `threat-documents`, in all and by publisher."""
    gold = read_corpus("threat-documents").get_split(split)
    predicted = model.predict(gold)
    rows = {"all": (gold, predicted)}
    for publisher in sorted(set(map(get_publisher, gold))):
        indices = [i for i, record in enumerate(gold) if get_publisher(record) == publisher]
        rows[publisher] = [gold[i] for i in indices], [predicted[i] for i in indices]
    if split == "test":
        rows["second labelling"] = gold, build_report_records("test-second-pass")
    for title, records in rows.items():
        scores = score_graphs(*records, model.schema.symmetric)
        facts = scores.facts
        print(
            f"reports, {title:18} facts P {facts.precision:5.1f} R {facts.recall:5.1f} "
            f"F1 {facts.f1:5.1f} ({facts.gold}), without indicators "
            f"{scores.facts_without_indicators.f1:5.1f}, threat nodes "
            f"P {scores.threat_nodes.precision:5.1f} R {scores.threat_nodes.recall:5.1f}"
        )


def main(model_name: str, split: str = "dev") -> None:
    """Print the F1 of each subset with its gold count, then the calibration."""
    model, corpus = Extractor.load(model_name).model, load_corpus("threat-reports")
    gold, symmetric = corpus.get_split(split), model.schema.symmetric
    predicted = model.predict(gold)

    def print_scores(title: str, gold: Sequence[Record], predicted: Sequence[Record]) -> None:
        scores = score_records(gold, predicted, symmetric)
        print(
            f"{title:22} entity {scores.entity.f1:5.1f} ({scores.entity.gold}), "
            f"relation {scores.relation.f1:5.1f} ({scores.relation.gold}), "
            f"strict {scores.relation_strict.f1:5.1f}"
        )

    print_scores(split, gold, predicted)
    indices_by_publisher = defaultdict(list)
    for index, record in enumerate(gold):
        indices_by_publisher[get_publisher(record)].append(index)
    for publisher, indices in sorted(indices_by_publisher.items()):
        print_scores(publisher, [gold[i] for i in indices], [predicted[i] for i in indices])

    train_names = {
        get_entity_name(record, entity)
        for record in corpus.get_split("train")
        for entity in record.entities
    }
    entity_score = score_records(
        [keep_unseen_entities(record, train_names) for record in gold],
        [keep_unseen_entities(record, train_names) for record in predicted],
        symmetric,
    ).entity
    relation_score = score_records(
        [keep_unseen_relations(record, train_names) for record in gold],
        [keep_unseen_relations(record, train_names) for record in predicted],
        symmetric,
    ).relation
    print(
        f"{'unseen threat names':22} entity {entity_score.f1:5.1f} ({entity_score.gold}), "
        f"relation {relation_score.f1:5.1f} ({relation_score.gold})"
    )

    vulnerability_gold = load_corpus("threat-vulnerabilities").get_split("test")
    print_scores("threat-vulnerabilities", vulnerability_gold, model.predict(vulnerability_gold))
    entity_samples, relation_samples = collect_samples(gold, predicted, symmetric)
    print_calibration("entity", entity_samples)
    print_calibration("relation", relation_samples)
    print_document_scores(model, split)


if __name__ == "__main__":
    if sys.argv[1] == "--without":
        write_corpus_without(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
