"""Option types and validators that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from threatweave.models.common.errors import UserError
from threatweave.serve.format_names import FormatName

DATA_HELP = (
    "A corpus name (see `data list`), or a labelled file or directory: records, brat, doccano, "
    "Label Studio, Prodigy, <e1> text or CSV, DyGIE, SpERT, TACRED, OpenNRE, CoType or CasRel."
)
MODEL_HELP = "A model directory, `bundled`, or a URI such as models:/NAME@champion."

# Plain assignments: Typer does not resolve aliases declared with `type`.
DataOption = Annotated[str, Option("--data", metavar="DATA", help=DATA_HELP)]
SchemaOption = Annotated[
    Path | None,
    Option(
        "--schema",
        metavar="FILE",
        help="Schema file that declares symmetric labels and entity type constraints.",
        show_default="schema.yaml in the corpus directory",
    ),
]
OverridesOption = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a setting, such as epochs=3. Repeatable."),
]
CodeOption = Annotated[
    list[str] | None,
    Option(metavar="MODULE", help="A module or file that registers a model family. Repeatable."),
]
ModelOption = Annotated[
    str | None,
    Option("--model", metavar="MODEL", help=MODEL_HELP, show_default="the default model"),
]
FormatOption = Annotated[
    FormatName, Option("--format", help="Output format. JSON formats print one line per report.")
]
MinScoreOption = Annotated[
    float, Option("--min-score", min=0, max=1, help="Omit results with a lower confidence score.")
]
IgnoreOption = Annotated[
    list[Path] | None,
    Option(
        "--ignore",
        metavar="FILE",
        help="File of names, domains and addresses to omit, one per line, in addition to "
        "ignore.txt in THREATWEAVE_HOME. Quoted report text is not redacted. Repeatable.",
    ),
]
AliasesOption = Annotated[
    Path | None,
    Option(
        "--aliases",
        help="YAML file of custom entity aliases.",
        show_default="aliases.yaml in THREATWEAVE_HOME",
    ),
]


def format_ignore_arguments(paths: list[Path] | None) -> list[str]:
    """Return the `--ignore` files as the `@FILE` arguments that `IgnoreList.load` takes."""
    return [f"@{path}" for path in paths or []]


def is_in_ray_working_directory(path: Path) -> bool:
    """Return whether `path` is in the copy of `--working-dir` that Ray deletes after a job."""
    return "/runtime_resources/working_dir_files/" in path.resolve().as_posix()


def check_output_path(path: Path | None) -> Path | None:
    """Return `path`, or raise `UserError` if Ray would delete it after the job."""
    if path and is_in_ray_working_directory(path):
        raise UserError(
            f"Output path {path} is inside the Ray job's temporary working directory, which Ray "
            "deletes. Pass an absolute path outside it."
        )
    return path


def parse_overrides(assignments: list[str] | None) -> dict[str, str]:
    """Parse `KEY=VALUE` strings. Values remain strings until the settings classes validate them."""
    from threatweave.platform.workflows.options import normalize_overrides

    overrides = {}
    for assignment in assignments or []:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise UserError(f"--set expects KEY=VALUE, got '{assignment}'.")
        overrides[key] = value
    return normalize_overrides(overrides)
