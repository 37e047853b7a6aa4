"""The `threatweave data` commands, which list, fetch, inspect and convert corpora."""

import json
import logging
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from threatweave.platform.cli.options import (
    DATA_HELP,
    OverridesOption,
    SchemaOption,
    parse_overrides,
)
from threatweave.platform.cli.statistics_tables import print_corpus_statistics
from threatweave.platform.reports.table import print_table

logger = logging.getLogger(__name__)

app = Typer(help="List, fetch, inspect and convert corpora.", no_args_is_help=True)

_GALAXY = "galaxy"
_SourceArgument = Annotated[str, Argument(metavar="DATA", help=DATA_HELP)]


@app.command("list")
def list_corpora() -> None:
    """List the built-in corpora, which --data accepts by name."""
    from threatweave.platform.datasets.catalog import CORPORA

    rows = [(name, corpus.description) for name, corpus in CORPORA.items()]
    print_table([*rows, (_GALAXY, "not a corpus: the MISP galaxy's names, for entity linking")])


@app.command("fetch")
def fetch_corpora(
    names: Annotated[list[str], Argument(metavar="NAME...", help="Names from `data list`.")],
) -> None:
    """Download and cache corpora, so that later commands work offline."""
    from threatweave.models.common.errors import make_unknown_name_error
    from threatweave.platform.datasets.builtin.galaxy import fetch_galaxy
    from threatweave.platform.datasets.catalog import CORPORA, load_corpus

    known_names = [*CORPORA, _GALAXY]
    for name in names:
        if name not in known_names:
            raise make_unknown_name_error("name", name, known_names)
    for name in names:
        if name == _GALAXY:
            print(fetch_galaxy())
            continue
        splits = load_corpus(name).splits
        sizes = ", ".join(f"{len(records):,} {split}" for split, records in splits.items())
        print(f"{name}: {sizes} records")


@app.command("inspect")
def inspect_corpus(
    source: _SourceArgument,
    schema_path: SchemaOption = None,
    overrides: OverridesOption = None,
    as_json: Annotated[
        bool, Option("--json", help="Print JSON, with up to 100 locations per kind of warning.")
    ] = False,
) -> None:
    """Print a corpus's statistics, annotation warnings and recall ceiling for each family."""
    settings = parse_overrides(overrides)
    from threatweave.platform.datasets.catalog import ensure_dev_split, read_corpus

    corpus = ensure_dev_split(read_corpus(source, schema_path))
    # These import torch, so invalid data is reported first.
    from threatweave.platform.datasets.analysis.statistics import compute_corpus_statistics
    from threatweave.platform.training.config import DEFAULT_PRESET, build_configs

    joint_config, *classifier_configs = build_configs("extractor", DEFAULT_PRESET, settings)
    configs = [joint_config, *build_configs("atgcn", DEFAULT_PRESET, {}), *classifier_configs]
    statistics = compute_corpus_statistics(corpus, configs)
    if as_json:
        print(json.dumps(statistics))
    else:
        print_corpus_statistics(statistics)


@app.command("convert")
def convert_corpus(
    source: _SourceArgument,
    output_path: Annotated[
        Path,
        Argument(
            metavar="OUT", help="A new file; a directory for brat or for a corpus with splits."
        ),
    ],
    output_format: Annotated[
        Literal["records", "parquet", "brat", "doccano", "label-studio"],
        Option("--to", help="Output format."),
    ] = "records",
    split: Annotated[
        Literal["train", "dev", "test"] | None, Option(help="Write only this split.")
    ] = None,
    as_sentences: Annotated[
        bool, Option("--sentences", help="Split documents into sentences.")
    ] = False,
    schema_path: SchemaOption = None,
) -> None:
    """Convert a corpus, or the output of `extract`, to records or an annotation tool's format."""
    from threatweave.platform.datasets.catalog import ensure_dev_split, log_diagnostics, read_corpus
    from threatweave.platform.datasets.convert import write_splits
    from threatweave.platform.datasets.discovery import UNSPLIT
    from threatweave.platform.datasets.splitting import split_records_into_passages

    corpus = read_corpus(source, schema_path)
    if split:
        corpus = ensure_dev_split(corpus)
    log_diagnostics(corpus)
    splits = {UNSPLIT: corpus.get_split(split)} if split else corpus.splits
    if as_sentences:
        splits = {
            name: split_records_into_passages(records, name) for name, records in splits.items()
        }
    paths = write_splits(splits, output_format, output_path)
    for label in corpus.diagnostics.symmetric_labels:
        logger.warning("%s is symmetric. To train on the output, declare it in --schema.", label)
    record_count = sum(map(len, splits.values()))
    print(f"Wrote {record_count:,} records: {', '.join(map(str, paths))}")
