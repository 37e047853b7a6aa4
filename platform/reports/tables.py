"""Tables that compare trials, seeds, ablation variants and model families."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from threatweave.models.evaluation.error_analysis import ERROR_KINDS
from threatweave.platform.reports.run_reader import RootRun, SeedGroup, StoredRun
from threatweave.platform.reports.scores import build_confusion_table, build_label_table
from threatweave.platform.reports.statistics import Sample, apply_holm_correction
from threatweave.platform.reports.table import Table
from threatweave.platform.tuning.dimension import format_hyperparameters

_MISSING_VALUE = "–"
_SYMMETRY_CAPTION = "Symmetric relations count once."
_COST_HEADERS_BY_METRIC = {
    "epoch_seconds": "s/epoch",
    "best_epoch": "Best epoch",
    "latency_ms": "ms/record",
    "records_per_second": "Records/s",
    "training_gb": "Training GB",
    "prediction_gb": "Prediction GB",
}


def build_leaderboard(root: RootRun) -> Table:
    """Rank a sweep's trials by mean dev F1 over seeds, then by their own dev F1."""

    def get_sort_key(trial: StoredRun) -> tuple[float, float]:
        return trial.metrics.get("seed_mean", -1), trial.metrics.get("best", -1)

    rows = [
        (
            trial.name,
            format_hyperparameters(trial.get_trial_settings()),
            _format_number(trial.metrics.get("best")),
            _format_number(trial.metrics.get("seed_mean")),
            _format_trial_status(trial, root),
        )
        for trial in sorted(root.trials, key=get_sort_key, reverse=True)
    ]
    return Table("Leaderboard", ("Trial", "Settings", "Dev F1", "Mean over seeds", "Status"), rows)


def build_seed_table(groups: Sequence[SeedGroup], title: str) -> Table:
    """Tabulate each group's dev scores, and its test F1 if it was evaluated on test."""
    rows = []
    for group in groups:
        entity_f1 = _format_sample(group.get_sample("best_entity_f1"))
        strict_f1 = _format_sample(group.get_sample("best_relation_strict_f1"))
        selection_metric = group.get_sample("best")
        row = (
            group.name,
            str(len(group.seed_runs)),
            "given" if group.uses_gold_entities else entity_f1,
            _format_sample(group.get_sample("best_relation_f1")),
            "given" if group.uses_gold_entities else strict_f1,
            _format_sample(group.get_sample("best_relation_macro_f1")),
            _format_sample(selection_metric),
            _format_interval(selection_metric),
            _format_sample(group.get_sample("test")),
        )
        rows.append(row)
    score_headers = ("Entity", "Relation", "Strict", "Macro", "Dev F1", "95% interval", "Test F1")
    caption = (
        "Mean ± sample standard deviation on dev. Dev F1 is the selection metric, and Test F1 is "
        "the same metric on test. Scores with given entities are not comparable with the others. "
        + _SYMMETRY_CAPTION
    )
    return Table(title, ("", "Seeds", *score_headers), rows, caption)


def build_comparison_table(roots: Sequence[RootRun]) -> Table:
    """Compare the primary seed groups of the train and sweep runs in `roots`."""
    groups = [
        replace(group, name=root.run.name)
        for root in roots
        if root.kind != "ablation" and (group := root.get_primary_group())
    ]
    return build_seed_table(groups, "Families")


def build_ablation_tables(root: RootRun) -> list[Table]:
    """Return an ablation's variant table, followed by the tables in its `show` list."""
    full_model, split = root.get_primary_group(), root.reported_split
    requested_tables = root.space.get("show", ())
    tables = [build_variant_table(root)]
    if "errors" in requested_tables:
        tables.append(build_error_table(root.seed_groups, split))
    if "costs" in requested_tables:
        tables.append(build_cost_table(root.seed_groups))
    if full_model and "labels" in requested_tables:
        tables.append(build_label_table(full_model.load_scores(split), "relation_by_direction"))
    if full_model and "confusion" in requested_tables:
        tables.append(build_confusion_table(full_model.load_scores(split)))
    return tables


def build_error_table(groups: Sequence[SeedGroup], split: str) -> Table:
    """Tabulate each group's false positive relations on `split`, by kind of error."""
    rows = []
    for group in groups:
        seed_errors = [
            scores["errors"] for scores in group.load_scores(split) if "errors" in scores
        ]
        if seed_errors:
            samples = [Sample([errors[kind] for errors in seed_errors]) for kind in ERROR_KINDS]
            rows.append((group.name, *map(str, samples)))
    return Table("Wrong relations", ("", *map(str.title, ERROR_KINDS)), rows)


def build_cost_table(groups: Sequence[SeedGroup]) -> Table:
    """Tabulate each group's time and memory measurements."""
    headers = {
        metric: header
        for metric, header in _COST_HEADERS_BY_METRIC.items()
        if any(group.get_sample(metric) for group in groups)
    }
    rows = [
        (group.name, *(_format_sample(group.get_sample(metric)) for metric in headers))
        for group in groups
    ]
    runs = [run for group in groups for run in group.seed_runs]
    allocations = sorted({run.tags["share"] for run in runs if "share" in run.tags})
    caption = f"Each run had {' or '.join(allocations)}. Runs may have been concurrent."
    return Table("Costs", ("", *headers.values()), rows, caption)


def build_variant_table(root: RootRun) -> Table:
    """Compare each variant of an ablation with the full model, with significance tests."""
    groups, full_model, split = root.seed_groups, root.get_primary_group(), root.reported_split
    published_scores = root.space.get("published", {})
    samples = [group.get_sample(root.reported_metric) for group in groups]
    reference = full_model.get_sample(root.reported_metric) if full_model else None
    p_values = [
        sample.compute_p_value(reference)
        if sample and reference and group is not full_model
        else None
        for group, sample in zip(groups, samples, strict=True)
    ]
    rows = []
    for group, sample, p_value, adjusted_p_value in zip(
        groups, samples, p_values, apply_holm_correction(p_values), strict=True
    ):
        relation_scores = [scores["relation"] for scores in group.load_scores(split)]
        change = None
        if sample and reference and group is not full_model:
            change = sample.mean - reference.mean
        row = [
            group.name,
            str(len(group.seed_runs)),
            _format_number(fmean(score["precision"] for score in relation_scores)),
            _format_number(fmean(score["recall"] for score in relation_scores)),
            _format_sample(sample),
            _format_interval(sample),
            _format_number(change, "+.1f"),
            _format_number(p_value, ".3f"),
            _format_number(adjusted_p_value, ".3f"),
        ]
        if published_scores:
            row.append(_format_number(published_scores.get(group.name)))
        rows.append(row)
    header = ["", "Seeds", "P", "R", "F1", "95% interval", "Change", "p", "Holm p"]
    caption = (
        "Relation scores, as mean ± sample standard deviation; for marked pairs, F1 is the macro "
        "average and P and R are micro. p is Welch's t-test against the first row. "
        + _SYMMETRY_CAPTION
    )
    if published_scores:
        header.append("Paper")
        caption += f" The paper's F1 is on {root.space['published_on']}."
    title = f"{root.space.get('title') or root.run.name}, on {root.run.tags['corpus']} {split}"
    return Table(title, header, rows, caption)


def _format_trial_status(trial: StoredRun, root: RootRun) -> str:
    if trial.id == root.run.tags.get("winner"):
        return "winner"
    if "error" in trial.tags:
        return trial.tags["error"]
    return "stopped early" if trial.stopped_early else trial.status.lower()


def _format_number(value: float | None, format_spec: str = ".1f") -> str:
    return _MISSING_VALUE if value is None else format(value, format_spec)


def _format_sample(sample: Sample | None) -> str:
    return str(sample) if sample else _MISSING_VALUE


def _format_interval(sample: Sample | None) -> str:
    interval = sample.compute_confidence_interval() if sample else None
    if interval is None:
        return _MISSING_VALUE
    lower, upper = interval
    return f"{lower:.1f} to {upper:.1f}"
