"""Part-of-speech tags and dependency trees from spaCy."""

import sys

import pytest

from tests.samples import build_untrained_model, require_spacy_model
from threatweave.models.common.errors import UserError
from threatweave.models.text.syntax import SyntaxParser, hash_tag, load_spacy_pipeline


def test_parse_has_tags_and_a_head_for_each_word():
    require_spacy_model()
    (parse,) = SyntaxParser().parse_sentences([["They", "used", "malware", "."]])
    assert parse.parts_of_speech == list(map(hash_tag, ["PRON", "VERB", "NOUN", "PUNCT"]))
    assert parse.dependencies == list(map(hash_tag, ["nsubj", "ROOT", "dobj", "punct"]))
    assert parse.head_indices == [1, 1, 1, 1]


def test_tag_hashes_do_not_collide():
    require_spacy_model()
    from spacy.parts_of_speech import IDS

    for tags in (list(IDS), load_spacy_pipeline().get_pipe("parser").labels):
        assert len(set(map(hash_tag, tags))) == len(tags)


def test_missing_spacy_error_gives_install_commands(encoder, monkeypatch):
    load_spacy_pipeline.cache_clear()
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(UserError, match=r"threatweave\[syntax\].*spacy download en_core_web_sm"):
        build_untrained_model("atgcn", encoder, dependencies=True)
