"""Character offsets of sentences, words, tokens and segments."""

import textwrap
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threatweave.models.common.config import ModelSettings
from threatweave.models.data.records import Record, Span
from threatweave.models.encoders.encoder import Encoder
from threatweave.models.joint.segments import split_into_segments
from threatweave.models.text.sentences import split_sentences
from threatweave.models.text.tokenization import tokenize_spans
from threatweave.models.text.words import WORD_PATTERN

EDGE_CASE_FRAGMENTS = [
    "APT28",
    " ",
    "\r\n",
    "\n\n",
    "\n\f",
    ". ",
    "😀",
    "⚠️",
    "\u200b",
    "\ufeff",
    "e\u0301",
    "中",
    "[SEP]",
]
fragments = st.sampled_from(EDGE_CASE_FRAGMENTS) | st.text(max_size=5)
texts = st.lists(fragments, max_size=40).map("".join)


@pytest.fixture(scope="module", params=["bert", "roberta"])
def loaded_encoder(request, encoders):
    return Encoder.from_pretrained(ModelSettings(encoder=str(encoders[request.param])))


def tokenize_text(encoder, text):
    (tokenized,) = tokenize_spans(encoder.tokenizer, [(text, Span(0, len(text)))])
    return tokenized.tokens


def get_sentence_texts(text):
    return [text[span.start : span.end] for span in split_sentences(text)]


@given(texts)
def test_sentences_cover_the_text_in_order(text):
    assert all(left.end <= right.start for left, right in pairwise(split_sentences(text)))
    assert " ".join(get_sentence_texts(text)).split() == text.split()


@pytest.mark.parametrize(
    "sentences",
    [
        ["It calls 203.0.113[.]7 and bad[.]example hourly. ", "Then it stops."],
        ["It hit Acme Corp. Europe and banks in Poland. ", "Copper Heron ran code. ", "Ryuk too."],
        ["The group hit U.S. banks\r\nin May. ", "It used .NET loaders."],
        ["Summary\r\n\r\n", "The tools:\n", "- Mimikatz\n", "- PsExec"],
        ["Overview\n", "APT28 used X-Agent."],
        ["Summary\r\r", "It spread."],
        ["Initial access\n", "APT28 sent false invoices to shipping firms in Norway."],
        ["Summary\n", "-------\n", "APT28 used\nX-Agent against shipping firms in Norway."],
        ["Lantern Moth, Mustang Panda, Turla and Cozy\nBear stole creden-\ntials."],
        ["Name: moth.exe\n", "Size: 300 bytes\n", "Seen: May"],
        ["bad[.]example\n", "203.0.113.7\n", "other[.]example"],
        ["The group sent false invoices to\n\nPage 1 of 2\n\fHarbour CERT\n\nfirms in Oslo."],
        ["The group then installed the\n\n- 4 -\n\nQuillback loader on each host."],
        ["The group sent false invoices.\n\n", "Page 1 of 2\n\n", "\fIt then left."],
        ["What the loader does next\n\n", "rundll32 starts it."],
    ],
)
def test_text_is_split_at_sentence_and_block_boundaries(sentences):
    assert get_sentence_texts("".join(sentences)) == [sentence.strip() for sentence in sentences]


@given(st.integers(20, 160), st.sampled_from(["\n", "\r\n", "\n    ", "\n\f"]))
def test_hard_wrapping_does_not_split_sentences(wrap_width, line_break):
    expected = [
        "Lantern Moth sent Microsoft Word files to North Sea Shipping Group in May 2031.",
        "Each one installed Quillback, Cobalt Strike Beacon and Remote Desktop Manager.",
        "The loader called 203.0.113.7 hourly.",
    ]
    text = line_break.join(textwrap.wrap(" ".join(expected), wrap_width))
    assert [" ".join(sentence.split()) for sentence in get_sentence_texts(text)] == expected


@given(text=texts, repeat_count=st.sampled_from([1, 30]))
def test_segments_fit_the_encoder_and_own_each_word_once(loaded_encoder, text, repeat_count):
    text = " ".join(["a", *[text.replace(".", "")] * repeat_count])
    owned_spans = []
    for segment in split_into_segments(
        [Record(text=text)], [split_sentences(text)], loaded_encoder
    ):
        tokenized, tokens = segment.tokenized, segment.tokenized.tokens
        assert 0 < len(tokens.ids) == len(tokens.shape_ids) <= loaded_encoder.max_tokens
        token_ranges = zip(tokenized.first_token_indices, tokenized.last_token_indices, strict=True)
        for first_token, last_token in token_ranges:
            assert 0 <= first_token <= last_token < len(tokens.ids)
        for index in segment.owned_words:
            owned_spans.append((tokenized.word_starts[index], tokenized.word_ends[index]))
    assert owned_spans == sorted(set(owned_spans))
    word_spans = {match.span() for match in WORD_PATTERN.finditer(text) if match[0].isalnum()}
    assert word_spans <= set(owned_spans)


def test_invisible_characters_and_line_breaks_do_not_affect_tokens(loaded_encoder):
    actual = tokenize_text(loaded_encoder, "\ufeffAP\u200bT28\u00a0used\r\n  X\u2011Agent.")
    assert actual == tokenize_text(loaded_encoder, "APT28 used X-Agent.")


def test_special_token_in_input_is_tokenized_as_text(loaded_encoder):
    assert loaded_encoder.suffix_ids[0] not in tokenize_text(loaded_encoder, "a [SEP] b").ids
