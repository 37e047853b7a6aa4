"""The HTML page of `threatweave report`, which has no scripts or external resources."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.resources import files

import matplotlib
from jinja2 import Environment

from threatweave.platform.reports import charts, tables
from threatweave.platform.reports.charts import Chart
from threatweave.platform.reports.run_reader import RootRun, SeedGroup
from threatweave.platform.reports.scores import build_label_table
from threatweave.platform.reports.table import Table

type Block = Table | Chart | None


def render_report(name: str, roots: Sequence[RootRun]) -> str:
    """Return the HTML report titled `name`, with one section per root run."""
    with matplotlib.rc_context(charts.RC_PARAMS):
        sections = [(root.run, list(filter(_has_content, _build_blocks(root)))) for root in roots]
    comparison = tables.build_comparison_table(roots)
    template_source = files(__package__).joinpath("page.html").read_text("utf-8")
    template = Environment(autoescape=True).from_string(template_source)
    return template.render(
        name=name, comparison=comparison if len(comparison.rows) > 1 else None, sections=sections
    )


def _has_content(block: Block) -> bool:
    return isinstance(block, Chart) or bool(block and block.rows)


def _build_blocks(root: RootRun) -> Iterator[Block]:
    groups = root.seed_groups
    if root.kind == "ablation":
        yield tables.build_variant_table(root)
        yield charts.plot_variant_means(groups, root.reported_metric)
    yield tables.build_leaderboard(root)
    yield tables.build_seed_table(groups, "Seeds")
    yield from charts.plot_search_results(root)
    yield charts.plot_learning_curves(
        "Trials' learning curves", {trial.name: [trial] for trial in root.trials}
    )
    yield charts.plot_learning_curves(
        "Seeds' learning curves", {group.name: group.seed_runs for group in groups}
    )
    yield tables.build_error_table(groups, root.reported_split)
    if any(group.get_sample("epoch_seconds") for group in groups):
        yield tables.build_cost_table(groups)
    if primary_group := root.get_primary_group():
        yield from _build_detail_blocks(primary_group, root.reported_split)


def _build_detail_blocks(group: SeedGroup, split: str) -> Iterator[Block]:
    seed_scores = group.load_scores(split)
    score_kinds = ["relation", "relation_by_direction"]
    if not group.uses_gold_entities:
        score_kinds.insert(0, "entity")
    for score_kind in score_kinds:
        table = build_label_table(seed_scores, score_kind)
        yield replace(table, title=f"{table.title} ({group.name}, {split})")
    yield charts.plot_confusion_matrix(seed_scores)
    best_run = group.get_best_run()
    columns = ("kind", "head", "label", "tail", "text")
    error_examples = best_run.load_artifact("outcome.json").get("mistakes", [])
    rows = [[example[column] for column in columns] for example in error_examples]
    yield Table(f"Example errors ({best_run.name}, dev)", list(map(str.title, columns)), rows)
    yield Table(f"Settings ({best_run.name})", ("Key", "Value"), sorted(best_run.params.items()))
