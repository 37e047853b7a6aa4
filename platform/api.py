"""The Python API. Keyword arguments are named as the flags, and bad input raises `UserError`.

Progress is logged at level INFO to the `threatweave` logger, so nothing is printed by default.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from threatweave.models.common.user_code import import_user_module
from threatweave.platform.workflows.options import PathLike, SweepOptions, TrainOptions

if TYPE_CHECKING:
    from threatweave.platform.reports.comparison import Comparison
    from threatweave.platform.workflows.commands import MultiSweepResult
    from threatweave.platform.workflows.evaluate import EvaluationResult
    from threatweave.platform.workflows.results import AblationResult, SweepResult, TrainResult


def train(
    family: str | None = None,
    *,
    data: PathLike | None = None,
    preset: str | None = None,
    seeds: int | None = None,
    set: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    from_: PathLike | None = None,
    schema: PathLike | None = None,
    config: PathLike | None = None,
    code: PathLike | Sequence[PathLike] | None = None,
    resume: str | None = None,
    workers: int | None = None,
    cpus: int | None = None,
    gpus: float | None = None,
) -> TrainResult:
    """Train `family` over `seeds` seeds with Ray Train, and register the best one on dev.

    `set` overrides the preset's settings. The other arguments override the YAML file `config`.
    """
    arguments = dict(locals())
    arguments["from"] = arguments.pop("from_")
    options = TrainOptions.load(arguments.pop("config"), arguments)
    from threatweave.platform.workflows.commands import run_train_command

    return run_train_command(options)


def sweep(
    spaces: PathLike | Sequence[PathLike] | None = None,
    *,
    data: PathLike | None = None,
    trials: int | None = None,
    minutes: float | None = None,
    finalists: int | None = None,
    seeds: int | None = None,
    preset: str | None = None,
    split: Literal["dev", "test"] | None = None,
    set: Mapping[str, Any] | None = None,
    schema: PathLike | None = None,
    config: PathLike | None = None,
    code: PathLike | Sequence[PathLike] | None = None,
    resume: str | None = None,
    workers: int | None = None,
    cpus: int | None = None,
    gpus: float | None = None,
) -> SweepResult | AblationResult | MultiSweepResult:
    """Tune hyperparameters with Ray Tune and register the best model, or run an ablation.

    `spaces` are built-in names or YAML files. Several spaces return a `MultiSweepResult`.
    """
    arguments = dict(locals())
    options = SweepOptions.load(arguments.pop("config"), arguments)
    from threatweave.platform.workflows.commands import run_sweep_command

    return run_sweep_command(options)


def evaluate(
    model: PathLike,
    *,
    data: PathLike,
    split: Literal["train", "dev", "test"] = "test",
    schema: PathLike | None = None,
    gold_entities: bool = False,
    predictions: PathLike | None = None,
    code: PathLike | Sequence[PathLike] | None = None,
) -> EvaluationResult:
    """Score a model directory or `models:/` URI. `predictions` is a JSON Lines file to write."""
    from threatweave.platform.workflows.evaluate import evaluate_model

    for location in TrainOptions.load(None, {"code": code}).code:
        import_user_module(location)
    return evaluate_model(
        os.fspath(model),
        os.fspath(data),
        split,
        Path(schema) if schema else None,
        gold_entities=gold_entities,
        predictions_path=Path(predictions).expanduser() if predictions else None,
    )


def compare(a: str, b: str) -> Comparison:
    """Test the difference in dev F1 between two runs, given by their `name` or `run_id`."""
    from threatweave.platform.reports.comparison import compare_runs

    return compare_runs(a, b)
