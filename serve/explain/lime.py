"""Attribute the label of a mention pair to the surrounding words with LIME."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from threatweave.models.classifiers.pairs import PairScorer
from threatweave.models.common.errors import UserError, make_unknown_name_error
from threatweave.models.data.records import Record, Span
from threatweave.models.text.words import WORD_PATTERN, encode_word
from threatweave.serve.explain.classification import describe_class, make_marked_pair

SAMPLE_COUNT = 300
# Only this many words, those nearest to a mention, are LIME features.
MAX_FEATURE_WORDS = 64
# No classifier reads more than this many words on either side of a mention boundary.
_CONTEXT_WORDS = 64
# The width w of LIME's text kernel exp(-d² / 2w²), where d is the cosine distance.
_KERNEL_WIDTH = 0.25


def explain_pair(scorer: PairScorer, record: Record, label: str | None = None) -> dict[str, Any]:
    """Return word weights for the top class, or for the more probable direction of `label`.

    A weight approximates the drop in the class probability when that word is removed.
    """
    schema = scorer.schema
    class_ids = [
        class_id
        for class_id, pair_class in enumerate(schema.classes)
        if label is None or pair_class.label == label
    ]
    if label is not None and not class_ids:
        known_labels = {pair_class.label for pair_class in schema.classes}
        raise make_unknown_name_error("label", label, known_labels)
    if len(record.entities) != 2:
        raise UserError(f"An explanation needs two mentions, not {len(record.entities)}.")
    pair = make_marked_pair(record)
    (probabilities,) = scorer.score_pairs([pair])
    target_class_id = max(class_ids, key=lambda class_id: probabilities[class_id])
    sentence = _MaskableSentence(record)
    words = [sentence.words[index] for index in sentence.feature_indices]
    weights = _fit_lime(scorer, sentence, target_class_id) if words else []
    return {
        **describe_class(schema, pair, probabilities, target_class_id),
        "words": [
            {
                "start": word.start,
                "end": word.end,
                "text": record.text[word.start : word.end],
                "weight": round(weight, 4),
            }
            for word, weight in zip(words, weights, strict=True)
        ],
    }


class _MaskableSentence:
    """The words of a record within a classifier's context, which a mask can remove."""

    def __init__(self, record: Record) -> None:
        self.words = [Span(*match.span()) for match in WORD_PATTERN.finditer(record.text)]
        starts, ends = [word.start for word in self.words], [word.end for word in self.words]
        self._entities = record.entities
        self._mention_ranges = [
            range(bisect_right(ends, entity.start), bisect_left(starts, entity.end))
            for entity in record.entities
        ]
        boundaries: list[int] = []
        for word_range in self._mention_ranges:
            boundaries += word_range[0], word_range[-1]
        context_indices: set[int] = set()
        for boundary in boundaries:
            context_end = min(boundary + _CONTEXT_WORDS + 1, len(self.words))
            context_indices.update(range(max(boundary - _CONTEXT_WORDS, 0), context_end))

        # Word index -> (separator, word). The encoder's form of a word has a bounded length, so
        # samples are short for any input.
        self._context_words: dict[int, tuple[str, str]] = {}
        for index in sorted(context_indices):
            is_attached = index > 0 and ends[index - 1] == starts[index]
            word = encode_word(record.text[starts[index] : ends[index]]).text
            self._context_words[index] = ("" if is_attached else " ", word)

        removable_indices = [
            index
            for index in self._context_words
            if not any(index in word_range for word_range in self._mention_ranges)
        ]
        removable_indices.sort(
            key=lambda index: min(abs(index - boundary) for boundary in boundaries)
        )
        self.feature_indices = sorted(removable_indices[:MAX_FEATURE_WORDS])

    def apply_mask(self, mask: Sequence[float]) -> Record:
        """Return the record without the feature words whose entry in `mask` is 0."""
        removed_indices = {
            index for index, is_kept in zip(self.feature_indices, mask, strict=True) if not is_kept
        }
        text = ""
        spans: dict[int, Span] = {}
        for index, (separator, word) in self._context_words.items():
            if index not in removed_indices:
                text += separator if index - 1 in spans else " "
                spans[index] = Span(len(text), len(text) + len(word))
                text += word
        entities = []
        for entity, word_range in zip(self._entities, self._mention_ranges, strict=True):
            start, end = spans[word_range[0]].start, spans[word_range[-1]].end
            entities.append(replace(entity, start=start, end=end, text=None))
        return Record(text=text, entities=tuple(entities))


def _fit_lime(scorer: PairScorer, sentence: _MaskableSentence, class_id: int) -> list[float]:
    """Return the surrogate model's coefficient for each feature word."""
    # Captum takes seconds to import, so it is imported only for explanations.
    from captum._utils.models.linear_model import SkLearnRidge
    from captum.attr import Lime
    from captum.attr._core.lime import get_exp_kernel_similarity_function

    def score_masks(masks: Tensor) -> Tensor:  # [samples, words] -> [samples]
        # A short sentence has few subsets of words, so most of its masks are duplicates.
        unique_masks, inverse_indices = masks.unique(dim=0, return_inverse=True)
        pairs = [make_marked_pair(sentence.apply_mask(mask)) for mask in unique_masks.tolist()]
        return torch.from_numpy(scorer.score_pairs(pairs))[inverse_indices, class_id]

    kernel = get_exp_kernel_similarity_function("cosine", _KERNEL_WIDTH)
    lime = Lime(score_masks, SkLearnRidge(alpha=1.0), kernel, _sample_masks)
    full_mask = torch.ones(1, len(sentence.feature_indices))
    weights = lime.attribute(full_mask, n_samples=SAMPLE_COUNT, perturbations_per_eval=SAMPLE_COUNT)
    return [float(weight) for weight in weights[0]]


def _sample_masks(full_mask: Tensor, **_: object) -> Iterator[Tensor]:
    """Yield seeded masks of shape [1, words] that remove up to half of the words.

    Removing more would leave too little of the sentence to classify.
    """
    word_count = full_mask.shape[1]
    max_removed_count = (word_count + 1) // 2
    generator = torch.Generator().manual_seed(0)
    while True:
        removed_count = torch.randint(max_removed_count + 1, (), generator=generator)
        yield (torch.randperm(word_count, generator=generator) >= removed_count).long()[None]
