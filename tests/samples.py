"""Model-written sentences and a tiny encoder, so that tests need no download."""

import string

import pytest
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoModel, BertConfig, PreTrainedTokenizerFast, RobertaConfig

from threatweave.models.registry import TRAINABLE_FAMILIES
from threatweave.models.text.syntax import SPACY_PIPELINE_NAME
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.datasets.formats.inline import parse_line
from threatweave.platform.training.config import build_configs
from threatweave.platform.training.initial_weights import build_model
from threatweave.platform.training.trainer import Trainer

ANNOTATED_LINES = """\
{a:Actor APT28} used {b:Malware X-Agent}. => a uses b
{a:Actor Turla} deployed {b:Malware Kazuar}. => a uses b
{a:Actor FIN7} used {b:Malware Carbanak}. => a uses b
{a:Malware PlugX} was used by {b:Actor APT41}. => b uses a
{a:Actor APT28} and {b:Actor APT29} used {c:Tool Mimikatz} and {d:Tool PsExec}. => a,b uses c,d
{a:Actor Mustang Panda} (aka {b:Actor TA416}) hit {c:Sector banks}. => a alias-of b; a targets c
{a:Actor Turla} never touched {b:Malware PlugX}.
They ran {a:Tool Cobalt Strike} again.
Nothing more is known.
"""
RECORDS = [parse_line(line) for line in ANNOTATED_LINES.splitlines()]
CORPUS = Corpus("samples", {"train": RECORDS, "dev": RECORDS})

# Settings with which the tiny encoder overfits the sample records.
OVERFIT_SETTINGS = {
    "epochs": 8,
    "batch_pieces": 128,
    "encoder_rate": 2e-3,
    "head_rate": 5e-3,
    "width": 32,
    "dropout": 0,
    "swap_names": 0,
    "train_vocabulary": True,
}
TRAIN_REPEAT_COUNT = 20
RELATION_FAMILIES = [
    name for name, family in TRAINABLE_FAMILIES.items() if not family.labels_sentences
]


def make_encoder(directory, architecture="bert"):
    """Save a random encoder with BERT's uncased WordPiece or RoBERTa's byte-level BPE tokenizer."""
    texts = [record.text for record in RECORDS]
    special_tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
    if architecture == "bert":
        characters = string.ascii_lowercase + string.digits + string.punctuation
        words = sorted({word.strip(".()") for text in texts for word in text.lower().split()})
        vocabulary = dict.fromkeys(
            [*special_tokens, *characters, *(f"##{c}" for c in characters), *words]
        )
        ids = {token: index for index, token in enumerate(vocabulary)}
        tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=340,
            special_tokens=special_tokens,
            initial_alphabet=alphabet,
            show_progress=False,
        )
        tokenizer.train_from_iterator(texts, trainer)
        tokenizer.post_processor = processors.RobertaProcessing(("[SEP]", 2), ("[CLS]", 0))
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        **dict(
            zip(("cls_token", "pad_token", "sep_token", "unk_token"), special_tokens, strict=True)
        ),
    ).save_pretrained(directory)
    config = {"bert": BertConfig, "roberta": RobertaConfig}[architecture](
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=130,
        pad_token_id=1,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(directory)
    return directory


# Settings that change a family's architecture. The first word of each key is the family.
MODEL_VARIANTS = {
    "hdim-jer on tokens": {
        "nodes": "tokens",
        "parts_of_speech": False,
        "lstm_width": 24,
        "rank": 8,
    },
    "atgcn on vectors, bipartite": {"contextual": False, "graph": "bipartite", "epochs": 16},
    "atgcn on syntax": {"graph": "dependency", "parts_of_speech": True, "dependencies": True},
    "bert-gat plain": {"heads": 0, "padding": 64, "typed_markers": False},
}


def require_spacy_model():
    """Skip the test unless spaCy's English model is installed."""
    pytest.importorskip(SPACY_PIPELINE_NAME, reason="spaCy's English model is not installed")


def build_untrained_model(family, encoder, corpus=CORPUS, **settings):
    """Return a new model and its config. `family` may also be a key of `MODEL_VARIANTS`."""
    if "syntax" in family:
        require_spacy_model()
    family, settings = family.split()[0], MODEL_VARIANTS.get(family, {}) | settings
    (config,) = build_configs(
        family, "cpu", OVERFIT_SETTINGS | {"encoder": str(encoder)} | settings
    )
    return build_model(config, corpus.schema), config


def train_model(family, encoder, corpus=CORPUS, **settings):
    """Train a model on `corpus`, and return it with the list of its epoch results."""
    train_records = corpus.splits["train"] * TRAIN_REPEAT_COUNT
    repeated_corpus = Corpus(corpus.name, corpus.splits | {"train": train_records})
    model, config = build_untrained_model(family, encoder, repeated_corpus, **settings)
    return model, list(Trainer(model, config.training, repeated_corpus).run_epochs())


def get_mentions(record):
    """Return the (text, type) of each entity in `record`."""
    return [(record.text[e.start : e.end], e.type) for e in record.entities]


def get_triples(record):
    """Return the sorted (head text, label, tail text) of each relation in `record`."""
    names = [name for name, _ in get_mentions(record)]
    return sorted((names[r.head], r.type, names[r.tail]) for r in record.relations)
