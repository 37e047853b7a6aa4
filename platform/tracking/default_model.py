"""The rule for when a newly trained extractor replaces the default model."""

import logging
from dataclasses import dataclass

from threatweave.models.base.predictor import Predictor
from threatweave.models.bundled import BUNDLED_MODEL_NAME, find_bundled_model
from threatweave.models.common.errors import UserError
from threatweave.models.serialization import load_model
from threatweave.platform.datasets.catalog import CORPORA
from threatweave.platform.datasets.corpus import Corpus

log = logging.getLogger(__name__)

_STARTER = "starter"
_BENCHMARKS = CORPORA.keys() - {
    _STARTER,
    "threat-reports",
    "threat-documents",
    "threat-vulnerabilities",
}


@dataclass(frozen=True)
class DefaultModel:
    """The extractor that commands use when `--model` is not given."""

    uri: str
    model: Predictor
    corpus_name: str
    is_manually_promoted: bool = False


def find_rejection_reason(
    candidate: Predictor, candidate_f1: float, corpus: Corpus, default: DefaultModel
) -> str | None:
    """Return why `candidate` must not replace `default`, or None if it should.

    `candidate` was trained on `corpus`, and `candidate_f1` is its score on that dev split.
    """
    if corpus.name in _BENCHMARKS:
        return f"{corpus.name} is a benchmark corpus"
    is_demo_model = default.corpus_name == _STARTER or default.corpus_name in _BENCHMARKS
    if default.is_manually_promoted or not is_demo_model:
        if corpus.name == _STARTER:
            return f"{corpus.name} is a demonstration corpus"
        # Any model would win on a dev split whose labels the default does not predict.
        if missing_labels := _get_labels(default.model) - _get_labels(candidate):
            return f"the new extractor lacks the labels {', '.join(sorted(missing_labels))}"
    default_f1 = candidate.get_selection_metric(default.model.evaluate(corpus.get_split("dev")))
    if candidate_f1 <= default_f1:
        return f"it scores {default_f1:.1f} on the dev split of {corpus.name}"
    return None


def find_bundled_rejection_reason(
    candidate: Predictor, candidate_f1: float, corpus: Corpus
) -> str | None:
    """Return why `candidate` must not replace the bundled model, or None if it should."""
    directory = find_bundled_model(candidate.family)
    if directory is None:
        return None
    # Decide before loading the bundled model, which may download its encoders.
    if corpus.name == _STARTER or corpus.name in _BENCHMARKS:
        return f"{corpus.name} is a demonstration or benchmark corpus"
    try:
        bundled = DefaultModel(BUNDLED_MODEL_NAME, load_model(directory), BUNDLED_MODEL_NAME)
    except UserError as error:
        log.warning("Skipping the comparison with the bundled model. %s", error)
        return None
    return find_rejection_reason(candidate, candidate_f1, corpus, bundled)


def _get_labels(model: Predictor) -> set[str]:
    return {*model.schema.entities, *(relation.name for relation in model.schema.relations)}
