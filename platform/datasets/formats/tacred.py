"""Readers of TACRED and OpenNRE JSON: one labelled entity pair per item."""

from collections.abc import Iterable

from threatweave.models.data.records import UNTYPED, Record
from threatweave.platform.datasets.diagnostics import SourceLocation
from threatweave.platform.datasets.formats.builder import SpanAnnotation, build_record
from threatweave.platform.datasets.formats.json_items import JsonItem
from threatweave.platform.datasets.formats.marked import parse_pair_label
from threatweave.platform.datasets.formats.tokens import TokenSpan, convert_token_spans

_PTB_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}


def read_tacred(item: JsonItem, location: SourceLocation) -> list[Record]:
    """Read one TACRED item, whose token spans are inclusive."""
    token_spans = [
        TokenSpan(
            key=index,
            start=item[f"{role}_start"],
            end=item[f"{role}_end"] + 1,
            type=item.get(f"{role}_type", UNTYPED),
        )
        for index, role in enumerate(("subj", "obj"))
    ]
    return [_build_tokenized_pair(item, token_spans, location)]


def read_opennre(item: JsonItem, location: SourceLocation) -> list[Record]:
    """Read one OpenNRE item. `pos` is half-open, in tokens if it has any, else in characters."""
    spans = [
        SpanAnnotation(
            index, entity["pos"][0], entity["pos"][1], entity.get("type", UNTYPED), location
        )
        for index, entity in enumerate((item["h"], item["t"]))
    ]
    if "token" not in item and "tokens" not in item:
        return [_build_pair(item, item["text"], spans, location)]
    token_spans = [TokenSpan(span.key, span.start, span.end, span.type) for span in spans]
    return [_build_tokenized_pair(item, token_spans, location)]


def _build_tokenized_pair(
    item: JsonItem, token_spans: Iterable[TokenSpan], location: SourceLocation
) -> Record:
    tokens = [_PTB_ESCAPES.get(token, token) for token in item.get("tokens") or item["token"]]
    spans = convert_token_spans(tokens, token_spans, location)
    return _build_pair(item, " ".join(tokens), spans, location)


def _build_pair(
    item: JsonItem, text: str, spans: Iterable[SpanAnnotation], location: SourceLocation
) -> Record:
    relations = parse_pair_label(str(item["relation"]), location)
    return build_record(text, spans, relations, item.get("id"), item.get("docid"))
