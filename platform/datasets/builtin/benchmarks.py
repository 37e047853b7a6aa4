"""Builders of the public benchmark corpora, from source files pinned by commit."""

from collections.abc import Mapping
from dataclasses import replace

from threatweave.platform.datasets.corpus import SPLITS, Splits
from threatweave.platform.datasets.diagnostics import Diagnostics
from threatweave.platform.datasets.download import fetch_files
from threatweave.platform.datasets.formats.detect import read_annotation_file
from threatweave.platform.datasets.formats.label_lists import (
    LABEL_FILE_SUFFIX,
    SENTENCE_FILE_SUFFIX,
    read_label_lists,
)
from threatweave.platform.datasets.splitting import hold_out_documents

_SCIERC = "JerryHao2001/thesis-tanl/79612fe4a2cfbd5a53b928c5224b7742a7a1515d/data/scierc"
_CONLL04 = "Coopercoppers/PFN/6173b3e6b048d1307766ee5d2f8178b30d6675b2/data/CONLL04"
_SEMEVAL = "sahitya0000/Relation-Classification/8eebbf2727013aaaa5ecd18b1f4732bd848e1e1c/corpus"
_CAPTIER = "Bpig-C/CAPTIER/fa1082cd741bb97179bd2b89ccddeb8fc487d341/data/CAPTIER.jsonl"
_LADDER = "aiforsec/LADDER/863ec65859700ac13b1308fbe48ad34f4078eb39/relation_extraction/data/150"
_NYT = "zsctju/triplets-extraction/40fdf9c358ddbbe3d2d4bc764793be4164488013/Data/test.json"
_NYT24 = "China-ChallengeHub/OneRel/cbad87432539e06510c1c894d7eee3af27e9eb10/data/NYT"
_NYT24_TRAIN = "EduKgs/entity_relation/fba4533ea2595eadbb5435e9580e56584ad25b57/data/NYT"

# The files contain only label ids. These names are inferred from the sentences.
_LADDER_LABELS = (
    *("none", "isA", "targets", "uses", "hasAuthor", "has"),
    *("variantOf", "hasAlias", "indicates", "discoveredIn", "exploits"),
)


def build_scierc(diagnostics: Diagnostics) -> Splits:
    """Build SciERC from its DyGIE files."""
    return _fetch_splits({split: f"{_SCIERC}/{split}.json" for split in SPLITS}, diagnostics)


def build_conll04(diagnostics: Diagnostics) -> Splits:
    """Build CoNLL04 from its SpERT files."""
    file_names = {split: f"{_CONLL04}/{split}_triples.json" for split in SPLITS}
    return _fetch_splits(file_names, diagnostics)


def build_semeval(diagnostics: Diagnostics) -> Splits:
    """Build SemEval-2010 Task 8, holding out 10% of its training set as dev."""
    file_names = {
        "train": f"{_SEMEVAL}/SemEval2010_task8_training/TRAIN_FILE.TXT",
        "test": f"{_SEMEVAL}/SemEval2010_task8_testing_keys/TEST_FILE_FULL.TXT",
    }
    splits = _fetch_splits(file_names, diagnostics)
    return hold_out_documents(splits["train"], {"dev": 0.1}, diagnostics) | {"test": splits["test"]}


def build_captier(diagnostics: Diagnostics) -> Splits:
    """Build CAPTIER, which has no official splits, by splitting on threat group."""
    (path,) = fetch_files([_CAPTIER])
    # Record ids have the form GROUP_INDEX.
    records = [
        replace(record, document=str(record.id).rpartition("_")[0])
        for record in read_annotation_file(path, diagnostics)
    ]
    return hold_out_documents(records, {"dev": 0.08, "test": 0.08}, diagnostics)


def build_ladder(diagnostics: Diagnostics) -> Splits:
    """Build LADDER, holding out 10% of its training set as dev."""
    splits = {}
    for split in ("train", "test"):
        suffixes = SENTENCE_FILE_SUFFIX, LABEL_FILE_SUFFIX
        sentence_path, _ = fetch_files([f"{_LADDER}/{split}{suffix}" for suffix in suffixes])
        splits[split] = read_label_lists(sentence_path, diagnostics, _LADDER_LABELS)
    return hold_out_documents(splits["train"], {"dev": 0.1}, diagnostics) | {"test": splits["test"]}


def build_nyt(diagnostics: Diagnostics) -> Splits:
    """Build the test split of NYT from its CoType file."""
    return _fetch_splits({"test": _NYT}, diagnostics)


def build_nyt24(diagnostics: Diagnostics) -> Splits:
    """Build NYT24 from its CasRel files."""
    directories = {"train": _NYT24_TRAIN, "dev": _NYT24, "test": _NYT24}
    file_names = {split: f"{path}/{split}_triples.json" for split, path in directories.items()}
    return _fetch_splits(file_names, diagnostics)


def _fetch_splits(file_names: Mapping[str, str], diagnostics: Diagnostics) -> Splits:
    paths = fetch_files(list(file_names.values()))
    return {
        split: read_annotation_file(path, diagnostics)
        for split, path in zip(file_names, paths, strict=True)
    }
