"""Assembling trained models into ensembles."""

from threatweave.models.base.predictor import Predictor
from threatweave.models.classifiers.vote import BertVote
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.platform.datasets.corpus import Corpus

EXTRACTOR_MEMBERS = ("hdim-jer", "bert-vote")


def build_extractor(joint: Predictor, vote: Predictor | None, corpus: Corpus) -> EnsembleExtractor:
    """Combine `joint` and `vote` with the weight that is best on the dev split of `corpus`."""
    assert vote is None or isinstance(vote, BertVote)
    return EnsembleExtractor.fit_weight(joint, vote, corpus.get_split("dev"))
