"""Pattern matching of indicators, alone and inside the joint models."""

from itertools import pairwise

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.samples import RECORDS, get_mentions, get_triples, train_model
from threatweave.models.data.records import Record
from threatweave.models.text.indicators import find_pattern_matches
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.datasets.formats.inline import parse_line

MD5 = "0123456789ABCDEF" * 2
# (raw value, kind, canonical value)
CASES = [
    ("hxxps://Bad[.]example/a?B=1", "url", "https://bad.example/a?B=1"),
    ("hxxp[://]203.0.113[.]7:8080/x", "url", "http://203.0.113.7:8080/x"),
    ("bad[.]example/gate.php", "url", "bad.example/gate.php"),
    ("203.0.113[.]7/gate", "url", "203.0.113.7/gate"),
    ("203[.]0.113[.]7", "ipv4", "203.0.113.7"),
    ("2001:DB8:0::1", "ipv6", "2001:db8::1"),
    ("Mail.Example.com", "domain", "mail.example.com"),
    ("example(dot)zip", "domain", "example.zip"),
    ("ops[at]example[.]org", "email", "ops@example.org"),
    (MD5, "hash", MD5.lower()),
    ("cve\u20112023\u201123397", "cve", "CVE-2023-23397"),
    ("T1059.001", "technique", "T1059.001"),
]
RAW_VALUES = [raw_value for raw_value, _, _ in CASES]


def find_matched_texts(text):
    return [text[match.start : match.end] for match in find_pattern_matches(text)]


@pytest.mark.parametrize("template", ["C2: {}.", "😀({}), and", "a | {} | b", "“{}”\r\n", "[{}]"])
@pytest.mark.parametrize(("raw_value", "kind", "canonical_value"), CASES)
def test_match_has_offsets_kind_and_refanged_value(template, raw_value, kind, canonical_value):
    text = template.format(raw_value)
    (match,) = find_pattern_matches(text)
    assert text[match.start : match.end] == raw_value
    assert (match.kind, match.value) == (kind, canonical_value)


@pytest.mark.parametrize(
    "text",
    [
        "payload.zip, run.py and svc[.]exe",
        "ASP.NET calls System.IO, user.name and process.id",
        "version 10.2.0.1, and versions 1.0.0.1 through 1.2.0.4",
        "1.3.6.1.4.1 or 999.1.1.1 at 12:30:45",
        "the S1000 router, " + "a1" * 17,
        "Contact us at noon; the net effect is a new page.",
    ],
)
def test_false_positives_are_rejected(text):
    assert find_matched_texts(text) == []


@given(st.lists(st.sampled_from(RAW_VALUES) | st.text(".[]:/@ a1", max_size=4)))
def test_matches_are_not_empty(fragments):
    for match in find_pattern_matches("".join(fragments)):
        assert match.start < match.end
        assert match.value


@given(st.lists(st.sampled_from(RAW_VALUES)))
@example(RAW_VALUES)
def test_indicator_nested_in_another_is_not_matched_separately(raw_values):
    """Each URL contains a host and a second indicator, and an email address contains a domain."""
    urls = [f"hxxp://bad[.]example/{raw_value}" for raw_value in (MD5, "CVE-2023-23397", "T1059")]
    expected = [*raw_values, *urls]
    assert find_matched_texts(" ".join(expected)) == expected


@pytest.mark.parametrize("family", ["hdim-jer", "atgcn"])
def test_joint_model_adds_pattern_matches_as_entities(encoder, family):
    lines = [
        "{a:Actor APT28} exploited {b:Vulnerability CVE-2023-23397}. => a exploits b",
        "{a:Indicator bad[.]example} hosts {b:Technique phishing}.",
    ]
    records = [*RECORDS, *map(parse_line, lines)]
    model, _ = train_model(family, encoder, Corpus("c", {"train": records, "dev": records}))

    (prediction,) = model.predict([Record(text="APT28 exploited CVE-2023-23398.")])
    assert get_triples(prediction) == [("APT28", "exploits", "CVE-2023-23398")]

    # The URL spans several segments, and contains names that the model predicts as entities.
    url = "hxxp://bad[.]example/" + "APT28/used/X-Agent/" * 40 + "end"
    text = f"| {MD5} | {url} |"
    (prediction,) = model.predict([Record(text=text)])
    assert {(MD5, "Indicator"), (url, "Indicator")} <= set(get_mentions(prediction))
    assert all(left.end <= right.start for left, right in pairwise(prediction.entities))

    # Control: without patterns the model does predict entities inside the URL.
    model.settings = model.settings.model_copy(update={"patterns": False})
    (prediction,) = model.predict([Record(text=text)])
    assert any(entity.start > text.index(url) for entity in prediction.entities)
