"""Encoding and decoding of BIESO tags, which the HDIM-JER paper calls BMES."""

import re
from collections.abc import Iterable, Sequence

from torch import Tensor

from threatweave.models.joint.segments import Segment, WordSpan

TAGS = "OBIES"
_UNTYPED_ID = -1
_SPAN_PATTERN = re.compile("S|BI*E")


def encode_tags(mentions: Iterable[WordSpan], word_count: int) -> list[int]:
    """Return one tag id per word. Of overlapping mentions, only the longest is encoded."""
    tag_ids = [0] * word_count
    longest_first = sorted(mentions, key=lambda mention: mention.end - mention.start, reverse=True)
    for start, end, *_ in longest_first:
        if not any(tag_ids[start:end]):
            tags = "S" if end - start == 1 else "B" + "I" * (end - start - 2) + "E"
            tag_ids[start:end] = map(TAGS.index, tags)
    return tag_ids


def decode_tags(tag_ids: Sequence[int]) -> list[tuple[int, int]]:
    """Return the half-open word range of each well-formed tag sequence."""
    tags = "".join(TAGS[tag_id] for tag_id in tag_ids)
    return [match.span() for match in _SPAN_PATTERN.finditer(tags)]


def decode_mentions(tag_logits: Tensor, segments: Sequence[Segment]) -> list[list[WordSpan]]:
    """Decode `tag_logits` [batch, words, tags] into untyped spans, merged with known mentions."""
    best = tag_logits.softmax(-1).max(-1)
    mentions = []
    for segment, tag_ids, probabilities in zip(
        segments, best.indices.tolist(), best.values.tolist(), strict=True
    ):
        predicted = [
            WordSpan(start, end, _UNTYPED_ID, score=min(probabilities[start:end]))
            for start, end in decode_tags(tag_ids[: segment.word_count])
        ]
        mentions.append(segment.merge_mentions(predicted))
    return mentions


def assign_types(
    mentions: Sequence[Sequence[WordSpan]], type_logits: Tensor
) -> list[list[WordSpan]]:
    """Give each untyped span its most probable type under `type_logits` [batch, nodes, types]."""
    best = type_logits.softmax(-1).max(-1)
    type_ids, probabilities = best.indices.tolist(), best.values.tolist()
    typed_mentions = [list(spans) for spans in mentions]
    for row, spans in enumerate(typed_mentions):
        for node, span in enumerate(spans):
            if span.type_id == _UNTYPED_ID:
                score = span.score * probabilities[row][node]
                spans[node] = span._replace(type_id=type_ids[row][node], score=score)
    return typed_mentions
