"""Propagation of a relation along a long list of names."""

import numpy as np

from threatweave.models.base.predictor import Candidate, ScoredRecord
from threatweave.models.data.records import Entity, Record, Span
from threatweave.models.joint.coordination import propagate_along_lists


def score_list(name_count, related_count):
    """Return a sentence with a list, of which only the first names have a candidate."""
    text, entities = "FIN7 hit ", [Entity(0, 4, "Actor")]
    for index in range(name_count):
        text += ", " if index else ""
        entities.append(Entity(len(text), len(text) + 4, "Location"))
        text += f"N{index:03}"
    probabilities = np.array([0.1, 0.9], np.float32)
    candidates = [
        Candidate(0, 1 + index, Span(0, len(text)), probabilities) for index in range(related_count)
    ]
    return ScoredRecord(Record(text=text, entities=tuple(entities)), candidates)


def test_list_of_100_names_loses_no_relation():
    candidates = propagate_along_lists(score_list(100, 20)).candidates
    assert sorted(pair.second for pair in candidates if pair.probabilities[1] > 0.8) == list(
        range(1, 101)
    )


def test_short_list_or_disagreeing_members_are_unchanged():
    assert len(propagate_along_lists(score_list(6, 4)).candidates) == 4
    assert len(propagate_along_lists(score_list(100, 2)).candidates) == 2
