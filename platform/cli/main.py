"""The `threatweave` entry point. Results go to stdout; logs and errors go to stderr."""

import atexit
import io
import logging
import os
import sys

from typer import Typer

from threatweave.models.common.errors import UserError
from threatweave.platform.cli import (
    data,
    explain,
    export,
    extract,
    models,
    report,
    runs,
    scoring,
    serving,
    training,
)

app = Typer(
    help="Train, tune and serve models that turn threat reports into entities and relations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Typer's tracebacks can expose report text
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
# Typer names each command after its function.
for command in (
    training.quickstart,
    training.train,
    training.sweep,
    report.report,
    scoring.evaluate,
    scoring.score,
    extract.extract,
    export.export,
    explain.explain,
    serving.serve,
    serving.up,
):
    app.command()(command)
app.add_typer(data.app, name="data")
app.add_typer(models.app, name="models")
app.add_typer(runs.app, name="runs")


class _TqdmLogHandler(logging.Handler):
    """Writes log messages to stderr without corrupting active progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        """Write the message of `record`."""
        from tqdm import tqdm

        tqdm.write(record.getMessage(), file=sys.stderr)


def _exit_without_teardown() -> None:
    """End a successful command before the interpreter destroys its modules.

    That takes seconds with torch and Ray, and a crash in a native library's destructor would
    mark a finished Ray job as failed.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def main() -> None:
    """Run the CLI. A `UserError` exits with its message and no traceback."""
    logger = logging.getLogger("threatweave")
    logger.handlers = [_TqdmLogHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # results are UTF-8 in every locale
    atexit.register(_exit_without_teardown)  # the first to be registered runs last
    try:
        app()
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            atexit.unregister(_exit_without_teardown)
        if isinstance(error, UserError):
            sys.exit(f"Error: {error}")
        raise
