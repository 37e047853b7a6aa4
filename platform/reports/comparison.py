"""The comparison of two stored runs on their dev predictions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from threatweave.models.common.errors import UserError
from threatweave.models.data.schema import Schema
from threatweave.models.evaluation.bootstrap import (
    RESAMPLE_COUNT,
    BootstrapResult,
    count_matches,
    run_paired_bootstrap,
)
from threatweave.models.evaluation.prediction_file import parse_predictions
from threatweave.platform.datasets.corpus import group_by_document
from threatweave.platform.reports.run_reader import StoredRun, find_seed_runs
from threatweave.platform.reports.table import align_columns
from threatweave.platform.tracking.runs import (
    PREDICTIONS_ARTIFACT,
    SCHEMA_ARTIFACT,
    read_text_artifact,
)

if TYPE_CHECKING:
    from pandas import DataFrame

_MIN_DOCUMENT_COUNT = 5


@dataclass(frozen=True)
class Comparison(BootstrapResult):
    """A paired bootstrap test of run B against run A on dev."""

    names: tuple[str, str]
    seed_counts: tuple[int, int]
    metric: str
    document_count: int

    def __str__(self) -> str:
        rows = zip("AB", self.names, self.seed_counts, (self.f1_a, self.f1_b), strict=True)
        lines = align_columns(
            [
                ("", "RUN", "SEEDS", f"DEV {self.metric.upper()}"),
                *((side, name, str(count), f"{f1:.1f}") for side, name, count, f1 in rows),
            ]
        )
        low, high = self.interval
        lines += [
            f"B - A: {self.difference:+.1f} (95% interval {low:+.1f} to {high:+.1f}), "
            f"p = {self.p_value:.2g}",
            f"Paired bootstrap over {self.document_count:,} documents and the seeds, "
            f"{RESAMPLE_COUNT:,} resamples.",
        ]
        if min(self.seed_counts) == 1:
            lines.append("With one seed, the interval omits the variance between seeds.")
        return "\n".join(lines)

    def to_dataframe(self) -> DataFrame:
        """Return the comparison as one row."""
        from pandas import DataFrame

        row = {
            **dict(zip(("a", "b"), self.names, strict=True)),
            "metric": self.metric,
            "f1_a": self.f1_a,
            "f1_b": self.f1_b,
            "difference": self.difference,
            **dict(zip(("low", "high"), self.interval, strict=True)),
            "p_value": self.p_value,
        }
        return DataFrame([row])


def compare_runs(name_a: str, name_b: str) -> Comparison:
    """Test whether two runs differ in dev F1. See `find_seed_runs` for the names."""
    groups = find_seed_runs(name_a), find_seed_runs(name_b)
    _check_comparable([*groups[0], *groups[1]])
    schema = Schema.model_validate(groups[0][0].load_artifact(SCHEMA_ARTIFACT))
    kind: Literal["entity", "relation"] = "relation" if schema.relations else "entity"
    macro_labels = [relation.name for relation in schema.relations] if schema.marked_pairs else []
    counts = []
    for runs in groups:
        seed_counts = []
        for run in runs:
            gold, predicted = parse_predictions(read_text_artifact(run.id, PREDICTIONS_ARTIFACT))
            documents = group_by_document(gold)
            if macro_labels:  # the macro average is over the labels in the gold data
                macro_labels = sorted({item.type for record in gold for item in record.relations})
            seed_counts.append(
                count_matches(documents, predicted, kind, schema.symmetric, macro_labels)
            )
        counts.append(np.stack(seed_counts))
    if len(documents) < _MIN_DOCUMENT_COUNT:
        raise UserError(
            f"The dev split has {len(documents)} documents, and a bootstrap test needs at least "
            f"{_MIN_DOCUMENT_COUNT}."
        )
    return Comparison(
        **vars(run_paired_bootstrap(*counts)),
        names=(name_a, name_b),
        seed_counts=(len(groups[0]), len(groups[1])),
        metric=f"{kind} macro F1" if macro_labels else f"{kind} F1",
        document_count=len(documents),
    )


def _check_comparable(runs: list[StoredRun]) -> None:
    """Raise `UserError` unless all `runs` have predictions for the same task and dev split."""
    for run in runs:
        if not run.load_artifact(SCHEMA_ARTIFACT):
            raise UserError(
                f"The run '{run.name}' ({run.id}) has no dev predictions, which release "
                f"{run.tags.get('version.threatweave')} did not log. Train it again."
            )
    if len({run.tags["data_hash.dev"] for run in runs}) > 1:
        raise UserError("The runs have different dev splits, so their predictions are not paired.")
    if len({run.load_artifact("outcome.json")["uses_gold_entities"] for run in runs}) > 1:
        raise UserError("One run was given the gold entities, and the other predicted its own.")
