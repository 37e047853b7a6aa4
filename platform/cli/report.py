"""The `threatweave report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from threatweave.models.common.atomic_write import atomic_write
from threatweave.models.common.errors import UserError
from threatweave.models.common.paths import get_home_directory
from threatweave.platform.cli.options import check_output_path, is_in_ray_working_directory


def report(
    name: Annotated[
        str, Argument(help="The name that train or sweep printed, an MLflow run id, or latest.")
    ],
    output_path: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="FILE",
            help="Output file.",
            show_default="NAME.html; in a Ray job, THREATWEAVE_HOME/reports/NAME.html",
            callback=check_output_path,
        ),
    ] = None,
) -> None:
    """Write a self-contained HTML report of a training run, a sweep or an ablation."""
    from threatweave.platform.reports.page import render_report
    from threatweave.platform.reports.run_reader import find_root_runs

    resolved_name, roots = find_root_runs(name)
    html = render_report(resolved_name, roots)
    output_path = (output_path or _get_default_output_path(resolved_name)).resolve()
    try:
        with atomic_write(output_path) as temporary_path:
            temporary_path.write_text(html, encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {output_path}: {error.strerror}.") from None
    print(output_path)


def _get_default_output_path(name: str) -> Path:
    """Return a path in the working directory, unless Ray deletes that directory after the job."""
    path = Path(f"{name}.html")
    return get_home_directory("reports") / path if is_in_ray_working_directory(path) else path
