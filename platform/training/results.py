"""Training result types. This module does not import torch, so Ray's controllers can load it."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from pydantic import TypeAdapter

from threatweave.models.data.records import Record
from threatweave.models.evaluation.metrics import Scores

# The fields that have another key in outcome.json and in checkpoints.
_STORED_KEYS = {
    "epoch": "number",
    "selection_metric": "merit",
    "metrics": "facts",
    "error_examples": "mistakes",
}
_FIELD_NAMES = {stored_key: name for name, stored_key in _STORED_KEYS.items()}


@dataclass(frozen=True)
class _JsonResult:
    """Base class of results that are stored as JSON."""

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values under their stored keys."""
        return {_STORED_KEYS.get(name, name): value for name, value in asdict(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Validate and load the output of `to_json`."""
        fields = {_FIELD_NAMES.get(key, key): value for key, value in stored.items()}
        return TypeAdapter(cls).validate_python(fields)


@dataclass(frozen=True)
class StepMetrics:
    """One worker's mean training loss over the steps since its previous `StepMetrics`."""

    step: int  # completed optimizer steps
    total_steps: int  # an estimate, because sampling varies the number of steps per epoch
    loss_components: dict[str, float]
    learning_rates: dict[str, float]

    @property
    def loss(self) -> float:
        """The sum of `loss_components`."""
        return sum(self.loss_components.values())


@dataclass(frozen=True)
class EpochResult(_JsonResult):
    """The mean training loss and the dev scores of one epoch."""

    epoch: int  # counts from 1
    loss: float
    scores: Scores
    selection_metric: float
    seconds: float = field(compare=False)


@dataclass(frozen=True)
class TrainingResult(_JsonResult):
    """The dev scores of a final model, at the precision at which it is saved."""

    scores: Scores
    selection_metric: float
    # The best epoch, int8 status and profiling results, by MLflow metric name.
    metrics: dict[str, float] = field(default_factory=dict)
    error_examples: list[dict[str, Any]] = field(default_factory=list)
    uses_gold_entities: bool = False
    predictions: list[Record] = field(default_factory=list, repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        """Return the fields without `predictions`, which are stored as a separate artifact."""
        fields = _JsonResult.to_json(replace(self, predictions=[]))
        del fields["predictions"]
        return fields
