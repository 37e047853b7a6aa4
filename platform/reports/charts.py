"""Charts for the HTML report, rendered as inline SVG images."""

import io
import math
import warnings
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import optuna
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from threatweave.platform.reports.run_reader import RootRun, SeedGroup, StoredRun
from threatweave.platform.reports.scores import SeedScores, sum_confusion_matrices
from threatweave.platform.tracking.runs import read_metric_history
from threatweave.platform.tuning.dimension import Dimension

# Labels are user text, so "$" must not start a formula.
RC_PARAMS: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
_PAPER_SYMBOLS = {"loss_lambda": "λ", "mean_field_rounds": "M"}
_MAX_LEGEND_ENTRIES = 14
_MAX_SLICE_COLUMNS = 3


@dataclass(frozen=True)
class Chart:
    """A rendered chart, with its image as a data URI."""

    title: str
    data_uri: str
    caption: str = ""


def plot_learning_curves(title: str, runs_by_name: dict[str, Sequence[StoredRun]]) -> Chart | None:
    """Plot training loss and dev F1 by epoch, one color per name. Return None without data."""
    figure = Figure((10, 3.4), layout="constrained")
    loss_axes, f1_axes = figure.subplots(1, 2)
    for index, (name, runs) in enumerate(runs_by_name.items()):
        # tab20 alternates dark and light shades. Use the ten dark ones first.
        color = matplotlib.colormaps["tab20"]((2 * index + index // 10) % 20)
        for run_index, run in enumerate(runs):
            f1_metric = "dev_f1" if "dev_f1" in run.metrics else "dev_relation_f1"
            for axes, metric in ((loss_axes, "loss"), (f1_axes, f1_metric)):
                if history := read_metric_history(run.id, metric):
                    label = name if axes is f1_axes and run_index == 0 else None
                    axes.plot(list(history), list(history.values()), ".-", color=color, label=label)
    if not f1_axes.lines:
        return None
    for axes, y_label in ((loss_axes, "training loss"), (f1_axes, "dev F1")):
        axes.set(xlabel="epoch", ylabel=y_label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(runs_by_name) <= _MAX_LEGEND_ENTRIES:
        figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return _render_chart(title, figure)


def plot_variant_means(groups: Sequence[SeedGroup], metric: str) -> Chart | None:
    """Plot `metric` for each ablation variant. Return None for fewer than two variants."""
    samples = {group.name: sample for group in groups if (sample := group.get_sample(metric))}
    if len(samples) < 2:
        return None
    figure = Figure((10, 3.4), layout="constrained")
    axes = figure.subplots()
    for index, sample in enumerate(samples.values()):
        axes.plot([index] * len(sample.values), sample.values, ".", color="grey")
        axes.errorbar(index, sample.mean, sample.std, fmt="o", color="C0", capsize=4)
    axes.set_xticks(range(len(samples)), list(samples), rotation=20, ha="right")
    axes.set_ylabel("F1")
    return _render_chart("Variants", figure, "Each seed, with the mean ± standard deviation.")


def plot_search_results(root: RootRun) -> list[Chart]:
    """Plot a sweep's hyperparameter importances, and each hyperparameter against dev F1."""
    trials = [
        trial for trial in root.trials if "best" in trial.metrics and trial.get_trial_settings()
    ]
    dimensions = {
        key: Dimension.parse(fields) for key, fields in root.space.get("search", {}).items()
    }
    if not trials or not dimensions:
        return []
    caption = "A hollow point is the best score of a trial that was stopped early."
    slice_chart = _render_chart("Slices", _plot_slices(trials, dimensions), caption)
    importances = _compute_importances(trials, dimensions)
    if not importances:
        return [slice_chart]
    figure = Figure((10, 0.8 + 0.4 * len(importances)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([_format_axis_label(key) for key in importances], list(importances.values()))
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set(xlim=(0, 1.08), xlabel="importance")
    axes.invert_yaxis()
    caption = f"Estimated by Optuna from {len(trials)} trials."
    return [_render_chart("Importance", figure, caption), slice_chart]


def plot_confusion_matrix(seed_scores: SeedScores) -> Chart | None:
    """Plot the relation confusion matrix, summed over seeds. Return None if it is empty."""
    labels, count_rows = sum_confusion_matrices(seed_scores)
    if not labels:
        return None
    counts = np.array(count_rows)  # [gold, predicted]
    row_fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    size_inches = 3 + 0.28 * len(labels)
    figure = Figure((size_inches, size_inches), layout="constrained")
    axes = figure.subplots()
    axes.pcolormesh(np.ma.masked_equal(row_fractions, 0), cmap="Blues", vmin=-0.1, vmax=1)
    for row, column in zip(*counts.nonzero(), strict=True):
        color = "white" if row_fractions[row, column] > 0.6 else "black"
        text_style: dict[str, Any] = {"ha": "center", "va": "center", "size": 7, "color": color}
        axes.text(column + 0.5, row + 0.5, str(counts[row, column]), **text_style)
    cell_centers = np.arange(len(labels)) + 0.5
    axes.set_xticks(cell_centers, labels, rotation=90, size=8)
    axes.set_yticks(cell_centers, labels, size=8)
    axes.set(xlabel="predicted", ylabel="gold", ylim=(len(labels), 0))
    caption = "Entity pairs, summed over seeds and shaded by their fraction of the row."
    return _render_chart("Confusion", figure, caption)


def _plot_slices(trials: Sequence[StoredRun], dimensions: dict[str, Dimension]) -> Figure:
    column_count = min(len(dimensions), _MAX_SLICE_COLUMNS)
    row_count = math.ceil(len(dimensions) / column_count)
    figure = Figure((10, 3 * row_count), layout="constrained")
    scores = [trial.metrics["best"] for trial in trials]
    face_colors = ["none" if trial.stopped_early else "C0" for trial in trials]
    for position, (key, dimension) in enumerate(dimensions.items(), 1):
        axes = figure.add_subplot(row_count, column_count, position)
        values = [trial.get_trial_settings()[key] for trial in trials]
        if dimension.choices:
            values = [dimension.choices.index(value) for value in values]
            axes.set_xticks(range(len(dimension.choices)), list(map(str, dimension.choices)))
        elif dimension.log and dimension.low and dimension.high:
            ticks = np.geomspace(dimension.low, dimension.high, 5)
            axes.set_xscale("log")
            axes.set_xticks(ticks, [f"{tick:.2g}" for tick in ticks])
            axes.minorticks_off()
        elif isinstance(values[0], int):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.scatter(values, scores, facecolors=face_colors, edgecolors="C0")
        axes.set(xlabel=_format_axis_label(key), ylabel="dev F1")
    return figure


def _compute_importances(
    trials: Sequence[StoredRun], dimensions: dict[str, Dimension]
) -> dict[str, float]:
    """Return Optuna's hyperparameter importances, or an empty dict if all scores are equal."""
    if len({trial.metrics["best"] for trial in trials}) < 2:
        return {}
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    first_settings = trials[0].get_trial_settings()
    distributions = {
        key: dimension.to_distribution(isinstance(first_settings[key], int))
        for key, dimension in dimensions.items()
    }
    study = optuna.create_study(direction="maximize")
    for trial in trials:
        frozen_trial = optuna.create_trial(
            params=trial.get_trial_settings(),
            distributions=distributions,
            value=trial.metrics["best"],
        )
        study.add_trial(frozen_trial)
    with warnings.catch_warnings(action="ignore"):
        return optuna.importance.get_param_importances(study)


def _format_axis_label(key: str) -> str:
    return f"{key} ({_PAPER_SYMBOLS[key]})" if key in _PAPER_SYMBOLS else key


def _render_chart(title: str, figure: Figure, caption: str = "") -> Chart:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    data_uri = f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"
    return Chart(title, data_uri, caption)
