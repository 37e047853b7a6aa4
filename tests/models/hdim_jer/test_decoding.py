"""Span selection, tag encoding, batching and relation decoding."""

from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import CORPUS, RECORDS, get_triples
from threatweave.models.base.predictor import Candidate, ScoredRecord
from threatweave.models.data.records import Span
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.models.hdim_jer.decoding import select_spans
from threatweave.models.joint.segments import WordSpan
from threatweave.models.joint.tagging import decode_tags, encode_tags
from threatweave.models.nn.batching import batch_by_length

word_spans = st.builds(
    lambda start, length, score: WordSpan(start, start + length, type_id=0, score=score),
    st.integers(0, 15),
    st.integers(1, 5),
    st.floats(0, 1),
)
candidate_lists = st.lists(word_spans, max_size=12)


def get_max_score(spans):
    return max((span.score for span in spans), default=0)


@given(candidate_lists, st.booleans())
def test_selected_spans_never_cross_and_include_the_top_score(candidates, allow_nested):
    selected = select_spans(candidates, allow_nested)
    word_sets = [set(range(span.start, span.end)) for span in selected]
    for first, second in combinations(word_sets, 2):
        is_nested = first <= second or second <= first
        assert first.isdisjoint(second) or (allow_nested and is_nested)
    assert get_max_score(selected) == get_max_score(candidates)


@given(candidate_lists)
def test_tags_round_trip(candidates):
    spans = select_spans(candidates, allow_nested=False)
    tag_ids = encode_tags(spans, word_count=20)
    assert decode_tags(tag_ids) == [(span.start, span.end) for span in spans]


@given(st.lists(st.integers(1, 60)), st.none() | st.randoms(use_true_random=True))
def test_batches_contain_each_index_once_within_max_tokens(lengths, rng):
    max_tokens = 50
    batches = batch_by_length(lengths, max_tokens, rng)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for batch in batches:
        padded_token_count = len(batch) * max(lengths[index] for index in batch)
        assert len(batch) == 1 or padded_token_count <= max_tokens


def test_decode_rejects_entity_types_unseen_for_the_relation(trained):
    def decode_triples(is_forward):
        probabilities = np.zeros(len(CORPUS.schema.classes), dtype=np.float32)
        probabilities[CORPUS.schema.get_class_id("uses", is_forward)] = 1
        scored_record = ScoredRecord(RECORDS[0], [Candidate(0, 1, Span(0, 19), probabilities)])
        return get_triples(trained("hdim-jer").decode(scored_record))

    assert decode_triples(is_forward=True) == [("APT28", "uses", "X-Agent")]
    assert decode_triples(is_forward=False) == []


def test_ensemble_rescores_only_pairs_below_the_confidence_threshold(trained):
    joint, vote = trained("hdim-jer"), trained("bert-vote")

    def score_first_pair(model):
        return model.score_candidates(RECORDS[:1])[0].candidates[0].probabilities

    def score_with_threshold(threshold):
        ensemble = EnsembleExtractor(joint, vote, weight=0.3, confidence_threshold=threshold)
        return score_first_pair(ensemble)

    joint_probabilities = score_first_pair(joint)
    confidence = joint_probabilities.max()
    np.testing.assert_array_equal(score_with_threshold(confidence - 1e-4), joint_probabilities)
    expected = 0.7 * joint_probabilities + 0.3 * score_first_pair(vote)
    np.testing.assert_allclose(score_with_threshold(confidence + 1e-4), expected, atol=1e-6)
