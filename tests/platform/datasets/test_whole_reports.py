"""The whole-report labels against their sources, and their augmentation."""

import random
import re
from dataclasses import replace

from tests.whole_reports import REPORTS
from threatweave.models.text.structure import infer_blocks
from threatweave.platform.datasets.catalog import read_corpus
from threatweave.platform.training.augmentation import replace_entities


def test_labels_align_with_the_sources_and_splits_are_disjoint(mirror):
    held_out = read_corpus("threat-documents").list_records()
    train = [record for record in read_corpus("threat-reports").splits["train"] if record.blocks]
    assert (len(held_out), len(train)) == (33, 408)
    assert not {record.id for record in held_out} & {record.id for record in train}
    train_blocks = {block for record in train for block in record.text.split("\n\n")}
    sentence_splits = read_corpus("threat-reports").splits
    for record in sentence_splits["dev"] + sentence_splits["test"]:
        assert not (record.relations and record.text in train_blocks)
    for record in held_out + train:
        for entity in record.entities:
            name = record.text[entity.start : entity.end]
            assert name == name.strip()
            if entity.type == "Time":
                assert re.search(r"\d|^[A-Z]", name), (record.id, name)


def test_entity_replacement_keeps_blocks_and_evidence_aligned():
    reports = [replace(record, blocks=infer_blocks(record.text)) for record in REPORTS]
    augmented = replace_entities(reports, 1.0, random.Random(1))
    assert [len(record.text) for record in augmented] != [len(record.text) for record in reports]
    assert augmented[1].blocks == infer_blocks(augmented[1].text)
    evidence = augmented[0].inferred_relations[0].evidence
    assert re.fullmatch(r"They ran \w+ again\.", augmented[0].text[evidence.start : evidence.end])
