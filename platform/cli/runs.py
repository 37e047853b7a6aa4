"""The `threatweave runs` commands, which read the runs in MLflow."""

from typing import Annotated

from typer import Argument, Option, Typer

app = Typer(help="List and compare training runs.", no_args_is_help=True)

_RUN_HELP = "The name that train or sweep printed, an MLflow run id, or latest."


@app.command("list")
def list_runs(
    corpus: Annotated[str | None, Option(help="List only the runs on this corpus.")] = None,
    limit: Annotated[int, Option(min=1, help="Maximum number of runs.")] = 20,
) -> None:
    """List training runs, sweeps and ablations, newest first."""
    from threatweave.platform.reports.run_list import build_run_table

    print(*build_run_table(corpus, limit).format_lines(), sep="\n")


@app.command("compare")
def compare(
    a: Annotated[str, Argument(help=_RUN_HELP)], b: Annotated[str, Argument(help=_RUN_HELP)]
) -> None:
    """Test the difference in dev F1 between two runs with a paired bootstrap."""
    from threatweave.platform.reports.comparison import compare_runs

    print(compare_runs(a, b))
