"""Tests of the synthetic (model-written) sentences that `written_share` adds."""

import re
from dataclasses import replace

from ray import cloudpickle

from tests.samples import CORPUS, build_untrained_model, get_mentions
from threatweave.platform.datasets.builtin.synthetic import select_synthetic_records
from threatweave.platform.datasets.catalog import load_corpus
from threatweave.platform.datasets.formats.inline import parse_line
from threatweave.platform.datasets.packed import PackedCorpus
from threatweave.platform.training.trainer import Trainer


def collect_texts(*splits):
    return {record.text for records in splits for record in records}


def test_corpus_with_another_schema_gets_no_synthetic_records():
    assert select_synthetic_records(CORPUS) == []


def test_synthetic_records_exclude_corpus_sentences():
    starter = load_corpus("starter")
    synthetic = select_synthetic_records(starter)
    assert len(collect_texts(synthetic)) == len(synthetic) > 4000
    assert not collect_texts(synthetic) & collect_texts(*starter.splits.values())
    assert not [text for text in collect_texts(synthetic) if re.search("[{}]|=>", text)]


def test_synthetic_records_exclude_dev_only_threat_names():
    starter = load_corpus("starter")
    train = [record for record in starter.get_split("train") if "emotet" not in record.text.lower()]

    def collect_synthetic_names(*dev):
        corpus = replace(starter, splits={"train": train, "dev": list(dev)})
        return {
            name for record in select_synthetic_records(corpus) for name, _ in get_mentions(record)
        }

    assert "Emotet" in collect_synthetic_names()
    assert "Emotet" not in collect_synthetic_names(parse_line("{a:Malware EMOTET} is back."))


def collect_worker_training_records(corpus, encoder):
    """Return one epoch's input records, after serializing `corpus` as the driver does."""
    worker_corpus = cloudpickle.loads(cloudpickle.dumps(PackedCorpus.from_corpus(corpus))).unpack()
    assert "test" not in worker_corpus.splits
    model, config = build_untrained_model(
        "hdim-jer", encoder, worker_corpus, epochs=1, written_share=1
    )
    training_records, build_examples = [], model.build_examples

    def capture_records(records, rng):
        training_records.extend(records)
        return build_examples(records[:2], rng)  # two records keep the epoch fast

    model.build_examples = capture_records
    list(Trainer(model, config.training, worker_corpus).run_epochs())
    return training_records


def test_workers_train_on_no_held_out_sentence_or_threat_name(encoder):
    starter = load_corpus("starter")
    held_out_names = {"emotet", "mimikatz"}
    splits = {
        "train": [
            record
            for record in starter.get_split("train")
            if not any(name in record.text.lower() for name in held_out_names)
        ],
        "dev": [*starter.get_split("dev")[:2], parse_line("They ran {a:Tool Mimikatz} again.")],
        "test": [*starter.get_split("test"), parse_line("{a:Malware EMOTET} is back.")],
    }
    corpus = replace(starter, splits=splits)
    records = collect_worker_training_records(corpus, encoder)
    assert not collect_texts(records) & collect_texts(splits["dev"], splits["test"])
    assert (
        not {name.lower() for record in records for name, _ in get_mentions(record)}
        & held_out_names
    )
    assert len(records) > len(splits["train"]) + 4000
    sentences = [record for record in select_synthetic_records(corpus) if record.blocks is None]
    assert records == splits["train"] + sentences


def test_synthetic_records_are_resampled_each_epoch(encoder):
    starter = load_corpus("starter")
    corpus = replace(starter, splits=starter.splits | {"dev": starter.get_split("dev")[:2]})
    overrides = {"epochs": 2, "train_share": 0.02, "written_share": 0.5, "batch_pieces": 4096}
    model, config = build_untrained_model("hdim-jer", encoder, corpus, **overrides)
    epoch_texts, build_examples = [], model.build_examples

    def capture_texts(records, rng):
        epoch_texts.append(collect_texts(records))
        return build_examples(records, rng)

    model.build_examples = capture_texts
    list(Trainer(model, config.training, corpus).run_epochs())
    train_texts, synthetic = (
        collect_texts(corpus.get_split("train")),
        collect_texts(select_synthetic_records(corpus)),
    )
    first, second = epoch_texts
    assert first & train_texts == second & train_texts and first & synthetic != second & synthetic
    assert 0.005 < len(first & synthetic) / len(synthetic) < 0.02


def test_synthetic_records_share_no_8_gram_with_threat_reports(mirror):
    def collect_8_grams(sentences):
        lines = (re.findall(r"\w+", text.lower()) for text in sentences)
        return {
            tuple(words[start : start + 8]) for words in lines for start in range(len(words) - 7)
        }

    corpus = load_corpus("threat-reports")
    synthetic = select_synthetic_records(
        replace(corpus, name="unfiltered", splits={"train": corpus.get_split("train")})
    )
    assert collect_texts(synthetic) > collect_texts(*load_corpus("starter").splits.values())
    assert not collect_8_grams(collect_texts(synthetic)) & collect_8_grams(
        collect_texts(*corpus.splits.values(), load_corpus("threat-documents").list_records())
    )
