"""The `threatweave quickstart`, `threatweave train` and `threatweave sweep` commands."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from threatweave.platform.cli.options import (
    DATA_HELP,
    CodeOption,
    OverridesOption,
    SchemaOption,
    check_output_path,
    parse_overrides,
)

_PRESET_HELP = "cpu, small, base, best, paper or quick; auto is best with a GPU and cpu without."
_FROM_SPACE = "from the search space"

_OptionalDataOption = Annotated[str | None, Option("--data", metavar="DATA", help=DATA_HELP)]
_ResumeOption = Annotated[
    str | None,
    Option(metavar="NAME", help="Resume an unfinished command with its original arguments."),
]
_ConfigOption = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="YAML file of these options. Flags override it."),
]
_WorkersOption = Annotated[
    int | None, Option(min=1, help="Data-parallel (DDP) workers per run.", show_default="1")
]
_CpusOption = Annotated[
    int | None, Option(min=1, help="CPU cores per worker.", show_default="automatic")
]
_GpusOption = Annotated[
    float | None,
    Option(min=0, help="GPU fraction per worker, from 0 to 1.", show_default="automatic"),
]


def quickstart(overrides: OverridesOption = None) -> None:
    """Run the full pipeline on the bundled corpus: sweep, train, register, serve, extract."""
    from threatweave.platform.workflows.quickstart import run_quickstart

    _print_lines(run_quickstart(parse_overrides(overrides)))


def train(
    family: Annotated[
        str | None,
        Argument(
            help="hdim-jer, atgcn, r-bert, bert-gat, bert-vote, techniques, "
            "or extractor (the served ensemble)."
        ),
    ] = None,
    data: _OptionalDataOption = None,
    preset: Annotated[str | None, Option(help=_PRESET_HELP, show_default="auto")] = None,
    seeds: Annotated[
        int | None, Option(min=1, help="Number of random seeds to train.", show_default="1")
    ] = None,
    overrides: OverridesOption = None,
    output_directory: Annotated[
        Path | None,
        Option("--out", help="Also save the best seed in this directory."),
    ] = None,
    source_model: Annotated[
        str | None,
        Option(
            "--from",
            metavar="MODEL",
            help="Warm-start from this model's weights, settings and labels. New labels are added.",
        ),
    ] = None,
    schema_path: SchemaOption = None,
    resume: _ResumeOption = None,
    config_path: _ConfigOption = None,
    code: CodeOption = None,
    workers: _WorkersOption = None,
    cpus: _CpusOption = None,
    gpus: _GpusOption = None,
) -> None:
    """Train a model family with Ray Train, and register the seed with the best dev F1."""
    from threatweave.platform.workflows.options import TrainOptions

    arguments = {
        "family": family,
        "data": data,
        "preset": preset,
        "seeds": seeds,
        "set": parse_overrides(overrides),
        "out": output_directory,
        "from": source_model,
        "schema": schema_path,
        "code": code or None,
        "resume": resume,
        "workers": workers,
        "cpus": cpus,
        "gpus": gpus,
    }
    options = TrainOptions.load(config_path, arguments)
    if options.output_directory:
        check_output_path(Path(options.output_directory))
    from threatweave.platform.workflows.commands import run_train_command

    run_train_command(options, _print_lines)


def sweep(
    spaces: Annotated[
        list[str] | None,
        Argument(
            metavar="SPACE...",
            help="hdim-jer, atgcn, bert-vote, an ablation such as atgcn-table-6, or a YAML file.",
        ),
    ] = None,
    data: _OptionalDataOption = None,
    trials: Annotated[
        int | None, Option(min=1, help="Number of trials.", show_default=_FROM_SPACE)
    ] = None,
    minutes: Annotated[
        float | None,
        Option(min=0.01, help="Time budget for each space's trials.", show_default="unlimited"),
    ] = None,
    finalists: Annotated[
        int | None,
        Option(min=1, help="Number of top trials to retrain over seeds.", show_default=_FROM_SPACE),
    ] = None,
    seeds: Annotated[
        int | None,
        Option(min=1, help="Number of seeds per finalist or variant.", show_default=_FROM_SPACE),
    ] = None,
    preset: Annotated[str | None, Option(help=_PRESET_HELP, show_default=_FROM_SPACE)] = None,
    split: Annotated[
        Literal["dev", "test"] | None,
        Option(help="Split that ablations report.", show_default="dev"),
    ] = None,
    overrides: OverridesOption = None,
    schema_path: SchemaOption = None,
    resume: _ResumeOption = None,
    config_path: _ConfigOption = None,
    code: CodeOption = None,
    workers: _WorkersOption = None,
    cpus: _CpusOption = None,
    gpus: _GpusOption = None,
) -> None:
    """Tune hyperparameters with Ray Tune and Optuna and register the best, or run an ablation."""
    from threatweave.platform.workflows.options import SweepOptions

    arguments = {
        "spaces": spaces or None,
        "data": data,
        "trials": trials,
        "minutes": minutes,
        "finalists": finalists,
        "seeds": seeds,
        "preset": preset,
        "split": split,
        "set": parse_overrides(overrides),
        "schema": schema_path,
        "code": code or None,
        "resume": resume,
        "workers": workers,
        "cpus": cpus,
        "gpus": gpus,
    }
    options = SweepOptions.load(config_path, arguments)
    from threatweave.platform.workflows.commands import run_sweep_command

    run_sweep_command(options, _print_lines)


def _print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(line, flush=True)
