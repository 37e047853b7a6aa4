"""The evaluation workflow: score a model on a split of a corpus."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threatweave.models.common.atomic_write import atomic_write
from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Record
from threatweave.models.evaluation.metrics import Scores
from threatweave.models.evaluation.prediction_file import format_predictions
from threatweave.platform.datasets.catalog import log_diagnostics, prepare_for_scoring, read_corpus
from threatweave.platform.datasets.discovery import UNSPLIT

if TYPE_CHECKING:
    from pandas import DataFrame

    from threatweave.serve.graph.scoring import DocumentScores

log = logging.getLogger(__name__)

METRIC_NAMES = ("precision", "recall", "f1", "macro_f1")


@dataclass(frozen=True)
class EvaluationResult:
    """The scores of predictions, in percent.

    Attributes:
        entities_given: Whether the gold entities were an input, so that only relations count.
        document_scores: The scores of each report's graph, if the data labels whole reports.
    """

    scores: Scores = field(repr=False)
    gold: Sequence[Record] = field(repr=False)
    predictions: Sequence[Record] = field(repr=False)
    entities_given: bool = False
    document_scores: DocumentScores | None = field(default=None, repr=False)

    def to_json(self) -> dict[str, Any]:
        """Return all scores, including those of each label."""
        fields = asdict(self.scores)
        if self.document_scores:
            fields["documents"] = asdict(self.document_scores)
        return fields | {"entities_given": self.entities_given, "symmetric": "counted once"}

    def get_summary(self) -> dict[str, dict[str, float]]:
        """Return the overall metrics of each kind of score that applies."""
        fields = self.to_json()
        kinds = ["relation"] if self.entities_given else ["entity", "relation", "relation_strict"]
        if self.scores.techniques:
            kinds = ["techniques"]
        rows = {kind: fields[kind] for kind in kinds} | fields.get("documents", {})
        return {
            kind: {name: row[name] for name in METRIC_NAMES if name in row}
            for kind, row in rows.items()
        }

    def to_dataframe(self) -> DataFrame:
        """Return `get_summary`, indexed by the kind of score."""
        from pandas import DataFrame

        return DataFrame.from_dict(self.get_summary(), orient="index")


def evaluate_model(
    model: str,
    data: str,
    split: str,
    schema_path: Path | None,
    *,
    gold_entities: bool,
    predictions_path: Path | None,
) -> EvaluationResult:
    """Score `model`, and write gold beside predicted annotations to `predictions_path`."""
    from threatweave.serve import Extractor
    from threatweave.serve.graph.scoring import score_graphs

    if predictions_path:
        _check_predictions_path(predictions_path)
    corpus = read_corpus(data, schema_path)
    is_unsplit = UNSPLIT in corpus.splits
    corpus = prepare_for_scoring(corpus, split)
    log_diagnostics(corpus)
    gold = corpus.get_split(split)
    extractor = Extractor.load(model)
    if is_unsplit and extractor.metadata.trained_on.corpus == corpus.name:
        log.warning(
            "All of %s is evaluated, and the model was trained on a corpus of that name.", data
        )
    predictor = extractor.model
    entities_given = gold_entities or not predictor.predicts_entities
    score = predictor.score_given_entities if entities_given else predictor.score_candidates
    scored_records = score(gold)
    scores = predictor.evaluate(gold, scored_records)
    predictions = [
        predictor.calibration.apply(predictor.decode(scored)) for scored in scored_records
    ]
    indices = [index for index, record in enumerate(gold) if record.inferred_relations is not None]
    document_scores = None
    if indices and not entities_given and not predictor.labels_sentences:
        document_scores = score_graphs(
            [gold[index] for index in indices],
            [predictions[index] for index in indices],
            predictor.schema.symmetric,
        )
    if predictions_path:
        try:
            with atomic_write(predictions_path) as temporary_path:
                temporary_path.write_text(format_predictions(gold, predictions), "utf-8")
        except OSError as error:
            raise UserError(f"Cannot write {predictions_path}: {error.strerror}.") from None
    return EvaluationResult(scores, gold, predictions, entities_given, document_scores)


def _check_predictions_path(path: Path) -> None:
    """Refuse to replace anything but earlier predictions: the file could be the gold data."""
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            first_line = file.readline()
        if not first_line or b'"gold": {"entities"' in first_line:
            return
    raise UserError(f"{path} exists and is not a predictions file. Choose another path.")
