"""The `threatweave extract` command."""

import gc
import logging
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from threatweave.models.common.atomic_write import prepare_output_directory
from threatweave.models.common.errors import UserError
from threatweave.platform.cli.options import (
    AliasesOption,
    FormatOption,
    IgnoreOption,
    MinScoreOption,
    ModelOption,
    check_output_path,
    format_ignore_arguments,
)

logger = logging.getLogger(__name__)

# By default, oneDNN and torch each cache kernels for 1,024 input shapes, which takes up to 1 GB.
# That helps a server's single sentences, but batches from files rarely repeat a shape.
_KERNEL_CACHE_LIMITS = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "16"}
_GC_ALLOCATION_THRESHOLD = 100_000


def extract(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="FILE...",
            help="Text, Markdown, HTML, PDF or DOCX files; directories of them; records in .jsonl; "
            "- for standard input.",
            allow_dash=True,
            readable=False,
        ),
    ],
    model: ModelOption = None,
    no_vote: Annotated[
        bool, Option("--no-vote", help="Do not rescore uncertain relations with Bert-Vote.")
    ] = False,
    output_format: FormatOption = "json",
    merge: Annotated[bool, Option("--merge", help="Merge all reports into one graph.")] = False,
    infer: Annotated[
        bool | None,
        Option(
            help='Infer relations across sentences, such as those of "the group".',
            show_default="on if the model was trained on whole reports",
        ),
    ] = None,
    subject: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The threat that the reports are about.",
            show_default="detected in each report",
        ),
    ] = None,
    min_score: MinScoreOption = 0,
    aliases: AliasesOption = None,
    ignore_paths: IgnoreOption = None,
    output_directory: Annotated[
        Path | None,
        Option(
            "--out",
            help="Write one file per report in this new directory.",
            callback=check_output_path,
        ),
    ] = None,
    parquet_directory: Annotated[
        Path | None,
        Option(
            "--parquet",
            help="Run on Ray Data and write Parquet in this directory. Run again to resume.",
            callback=check_output_path,
        ),
    ] = None,
) -> None:
    """Extract entities and relations from reports. Unreadable files are reported and skipped."""
    from threatweave.serve.documents.discovery import (
        exclude_from_inputs,
        find_report_files,
        is_records_file,
    )

    files, unsupported_files = find_report_files(paths)
    if unsupported_files:
        logger.warning(
            "Skipped %d files of unsupported types, such as %s.",
            len(unsupported_files),
            unsupported_files[0],
        )
    if parquet_directory and (merge or output_directory or Path("-") in files):
        raise UserError("--parquet cannot be combined with --merge, --out or standard input.")
    if subject is not None and not subject.strip():
        raise UserError("--subject requires a name.")
    if merge and output_format == "json":
        raise UserError("--merge requires a --format other than json, such as graph.")
    if (
        output_format == "html"
        and (len(files) > 1 or is_records_file(files[0]))
        and not (merge or output_directory or parquet_directory)
    ):
        raise UserError("--format html with several reports requires --merge or --out DIRECTORY.")
    if output_directory:
        output_directory = prepare_output_directory(output_directory)
    for name, value in _KERNEL_CACHE_LIMITS.items():
        os.environ.setdefault(name, value)
    # At the default threshold, the collector scans torch's objects many times during its import.
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)

    from threatweave.platform.workflows.extract import ExtractOptions, generate_outputs
    from threatweave.serve import Extractor
    from threatweave.serve.graph.entity_linking import EntityLinker
    from threatweave.serve.outputs import OUTPUT_FORMATS
    from threatweave.serve.outputs.directory import write_output_files
    from threatweave.serve.registry.resolver import log_model_summary, resolve_model

    options = ExtractOptions(output_format, merge, infer, min_score, subject)
    ignore = format_ignore_arguments(ignore_paths)
    if parquet_directory:
        from threatweave.platform.workflows.batch_extract import extract_to_parquet

        resolved_model = log_model_summary(resolve_model(model))
        linker = EntityLinker.load(aliases)
        failures = extract_to_parquet(
            files, parquet_directory, resolved_model, not no_vote, linker, options, ignore
        )
        raise Exit(1 if failures else 0)
    errors: list[str] = []
    extractor = Extractor.load(model, vote=not no_vote, aliases=aliases, ignore=ignore)
    outputs = generate_outputs(extractor, files, options, errors)
    if output_directory:
        exclude_from_inputs(output_directory, paths)
        suffix = ".json" if output_format == "json" else OUTPUT_FORMATS[output_format].suffix
        write_output_files(outputs, output_directory, suffix)
    else:
        for index, (_, text) in enumerate(outputs):
            has_duplicate_header = output_format in ("csv", "iocs") and index > 0
            content = text.partition("\n")[2] if has_duplicate_header else text
            sys.stdout.buffer.write(content.encode())
    raise Exit(1 if errors else 0)
