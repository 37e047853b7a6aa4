"""Entity markers, voting and training of the relation classifiers."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.samples import RECORDS, build_untrained_model, get_mentions, train_model
from threatweave.models.classifiers.vote import combine_votes
from threatweave.models.common.errors import UserError
from threatweave.models.data.entity_markers import parse_entity_markers
from threatweave.models.data.records import Relation
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.datasets.formats.inline import parse_line


def decode_tokens(model, example):
    return " ".join(map(model.encoder.tokenizer.id_to_token, example.tokens.ids))


def test_marker_order_does_not_depend_on_the_label(encoder):
    model, _ = build_untrained_model("r-bert", encoder)
    record = RECORDS[1]
    reversed_relation = replace(record, relations=(Relation(1, 0, "uses"),))
    reversed_entities = replace(reversed_relation, entities=record.entities[::-1])
    records = [record, reversed_relation, reversed_entities]
    examples = model.build_examples(records, random.Random(0))
    inputs = {decode_tokens(model, example) for example in examples}
    assert inputs == {"$ turla $ deployed # kazuar # ."}
    assert examples[0].class_id == examples[2].class_id != examples[1].class_id


def test_truncation_keeps_both_distant_mentions(encoder):
    model, _ = build_untrained_model("r-bert", encoder)
    record = parse_line("{a:Actor Turla} " + "and " * 3000 + "{b:Malware Kazuar} => a uses b")
    (example,) = model.build_examples([record], random.Random(0))
    assert len(example.tokens.ids) <= model.encoder.max_tokens
    assert decode_tokens(model, example).startswith("$ turla $ and")
    assert decode_tokens(model, example).endswith("and # kazuar #")


def test_combine_votes_matches_the_example_in_the_paper():
    """R-BERT's top classes are A, B, C and Bert-GAT's are B, D, E, so only B has two terms."""
    r_bert = np.array([[0.40, 0.30, 0.15, 0.10, 0.05]], dtype=np.float32)
    bert_gat = np.array([[0.14, 0.35, 0.01, 0.30, 0.20]], dtype=np.float32)
    expected = [0.4 * 0.40, 0.4 * 0.30 + 0.6 * 0.35, 0.4 * 0.15, 0.6 * 0.30, 0.6 * 0.20]
    np.testing.assert_allclose(combine_votes(r_bert, bert_gat, alpha=0.6), [expected], rtol=1e-6)


def test_classifier_overfits_a_corpus_of_marked_pairs(encoder):
    relations_by_text = {
        "<e1>Turla</e1> used <e2>PlugX</e2>.": (Relation(0, 1, "uses"),),
        "<e1>PlugX</e1> was used by <e2>Turla</e2>.": (Relation(1, 0, "uses"),),
        "<e1>Turla</e1> is known. <e2>FIN7</e2> hit banks.": (Relation(0, 1, "hits"),),
        "<e1>Turla</e1> never ran <e2>PlugX</e2>.": (),
    }
    records = [
        replace(parse_entity_markers(text), relations=relations)
        for text, relations in relations_by_text.items()
    ]
    corpus = Corpus("pairs", {"train": records, "dev": records})
    model, epoch_results = train_model("bert-gat", encoder, corpus)
    assert model.schema.marked_pairs
    assert epoch_results[-1].scores.relation.macro_f1 == 100


def test_entity_markers_are_parsed_in_either_order():
    record = parse_entity_markers("😀 <e2> PlugX </e2> by <e1>APT41</e1>")
    assert [name for name, _ in get_mentions(record)] == ["APT41", "PlugX"]


@pytest.mark.parametrize(
    "text", ["none", "<e1>a</e1> b", "<e1> </e1> <e2>b</e2>", "</e1>a<e1> <e2>b</e2>"]
)
def test_invalid_entity_markers_are_rejected(text):
    with pytest.raises(UserError, match="<e1>"):
        parse_entity_markers(text)
