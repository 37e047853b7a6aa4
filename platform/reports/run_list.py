"""The table of `threatweave runs list`."""

from datetime import datetime

from threatweave.platform.reports.run_reader import RootRun, list_root_runs
from threatweave.platform.reports.table import Table
from threatweave.platform.tracking.runs import COMMAND_TAG

_HEADER = ("NAME", "RUN", "CORPUS", "STARTED", "STATUS", "SEEDS", "DEV F1", "RUN ID")


def build_run_table(corpus_name: str | None, limit: int) -> Table:
    """Tabulate the latest `limit` top-level runs, newest first, of one corpus or of all."""
    runs = [run for run in list_root_runs() if corpus_name in (None, run.tags["corpus"])]
    rows = []
    for run in runs[::-1][:limit]:
        group = RootRun.load(run.id).get_primary_group()
        rows.append(
            (
                run.tags.get(COMMAND_TAG) or "-",
                run.name,
                run.tags["corpus"],
                f"{datetime.fromtimestamp(run.start_time / 1000):%Y-%m-%d %H:%M}",
                run.status.lower(),
                str(len(group.seed_runs)) if group else "-",
                str(group.get_sample("best")) if group else "-",
                run.id,
            )
        )
    caption = f"{limit} of {len(runs)} runs; see --limit." if len(runs) > limit else ""
    return Table("", _HEADER, rows, caption)
