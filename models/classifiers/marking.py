"""Insertion of entity markers: `$` around the earlier mention and `#` around the later."""

from collections.abc import Sequence
from dataclasses import dataclass

from threatweave.models.classifiers.pairs import MentionPair
from threatweave.models.common.errors import UserError
from threatweave.models.data.schema import Schema
from threatweave.models.encoders.encoder import Encoder
from threatweave.models.text.tokenization import TokenizedText, Tokens, tokenize_spans

UNKNOWN_TYPE_IDS = (0, 0)
# The order of the items at one token position.
_CLOSING_MARKER, _OPENING_MARKER, _TEXT_TOKEN = range(3)


@dataclass(slots=True)
class MarkedExample:
    """The input of a classifier for one mention pair, and its gold class."""

    tokens: Tokens
    # Per mention, the token positions of its opening and closing markers.
    marker_positions: list[tuple[int, int]]
    # Per mention, 1 + the id of its entity type, or 0 if the type is unknown.
    type_ids: tuple[int, ...]
    class_id: int = 0


def insert_markers(
    pairs: Sequence[MentionPair], encoder: Encoder, schema: Schema, context_tokens: int
) -> list[MarkedExample]:
    """Build one example per pair, with up to `context_tokens` on each side of each marker.

    Other tokens are dropped, so a sentence of any length fits the encoder.
    """
    context_tokens = min(context_tokens, (encoder.max_tokens - 4) // 8)  # 4 markers, 2 sides each
    marker_ids = [
        encoder.tokenizer.encode(marker, add_special_tokens=False).ids[-1]
        for marker in (" $", " #")
    ]
    spans = list(dict.fromkeys((pair.record.text, pair.sentence) for pair in pairs))
    sentences = dict(zip(spans, tokenize_spans(encoder.tokenizer, spans), strict=True))
    return [
        _build_example(
            pair, sentences[pair.record.text, pair.sentence], schema, marker_ids, context_tokens
        )
        for pair in pairs
    ]


def _build_example(
    pair: MentionPair,
    sentence: TokenizedText,
    schema: Schema,
    marker_ids: list[int],
    context_tokens: int,
) -> MarkedExample:
    entities = pair.record.entities[pair.first], pair.record.entities[pair.second]
    # (token position in the sentence, kind, mention index or -1), which sort into output order
    items: list[tuple[int, int, int]] = []
    for mention_index, entity in enumerate(entities):
        words = sentence.find_word_range(entity)
        if not words:
            raise UserError(f"The mention at offsets {entity.start}-{entity.end} contains no word.")
        items.append((sentence.first_token_indices[words[0]], _OPENING_MARKER, mention_index))
        items.append((sentence.last_token_indices[words[-1]] + 1, _CLOSING_MARKER, mention_index))
    context_positions: set[int] = set()
    for position, _, _ in items:
        stop = min(position + context_tokens, len(sentence.tokens.ids))
        context_positions.update(range(max(position - context_tokens, 0), stop))
    items.extend((position, _TEXT_TOKEN, -1) for position in context_positions)

    tokens = Tokens([], [])
    marker_positions = {}
    for position, kind, mention_index in sorted(items):
        if kind == _TEXT_TOKEN:
            tokens.ids.append(sentence.tokens.ids[position])
            tokens.shape_ids.append(sentence.tokens.shape_ids[position])
        else:
            marker_positions[mention_index, kind] = len(tokens.ids)
            tokens.ids.append(marker_ids[mention_index])
            tokens.shape_ids.append(0)
    return MarkedExample(
        tokens,
        marker_positions=[
            (marker_positions[index, _OPENING_MARKER], marker_positions[index, _CLOSING_MARKER])
            for index in (0, 1)
        ],
        type_ids=tuple(schema.entity_ids.get(entity.type, -1) + 1 for entity in entities),
    )


def mask_mentions(examples: Sequence[MarkedExample], encoder: Encoder) -> list[MarkedExample]:
    """Replace each mention and its markers with one unknown token."""
    for unknown_token in ("[UNK]", "<unk>"):
        unknown_id = encoder.tokenizer.token_to_id(unknown_token)
        if unknown_id is not None:
            return [_mask_example(example, unknown_id) for example in examples]
    raise UserError("mask_entities=true requires an encoder with an [UNK] or <unk> token.")


def _mask_example(example: MarkedExample, unknown_id: int) -> MarkedExample:
    tokens = Tokens([], [])
    opening_positions = [opening for opening, _ in example.marker_positions]
    new_positions = {}
    for position, token_id in enumerate(example.tokens.ids):
        if position in opening_positions:
            new_positions[position] = len(tokens.ids)
            tokens.ids.append(unknown_id)
        elif any(opening <= position <= closing for opening, closing in example.marker_positions):
            continue
        else:
            tokens.ids.append(token_id)
        tokens.shape_ids.append(example.tokens.shape_ids[position])
    mask_positions = [new_positions[opening] for opening in opening_positions]
    marker_positions = [(position, position) for position in mask_positions]
    return MarkedExample(tokens, marker_positions, UNKNOWN_TYPE_IDS)
