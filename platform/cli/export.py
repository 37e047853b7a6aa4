"""The `threatweave export` command, which loads no model."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from threatweave.platform.cli.options import (
    FormatOption,
    IgnoreOption,
    MinScoreOption,
    format_ignore_arguments,
)


def export(
    path: Annotated[
        Path,
        Argument(
            metavar="GRAPH.json",
            help="A graph from `extract --format graph`, or a saved review; - for standard input.",
            allow_dash=True,
            readable=False,
        ),
    ],
    output_format: FormatOption,
    infer: Annotated[bool, Option(help="Keep the inferred edges.")] = True,
    min_score: MinScoreOption = 0,
    ignore_paths: IgnoreOption = None,
) -> None:
    """Write a saved or reviewed graph in another format, without running a model."""
    from threatweave.models.common.text_io import read_text
    from threatweave.models.data.jsonl import serialize_record
    from threatweave.serve.graph.graph_file import parse_graph
    from threatweave.serve.graph.ignore_list import IgnoreList
    from threatweave.serve.outputs import OUTPUT_FORMATS
    from threatweave.serve.review.apply import apply_filters

    analysis = parse_graph(str(path), read_text(path))
    analysis = IgnoreList.load(format_ignore_arguments(ignore_paths)).filter_analysis(analysis)
    analysis = apply_filters(analysis, min_score=min_score, infer=infer)
    if output_format == "json":
        content = "".join(serialize_record(record) + "\n" for record in analysis.documents)
    else:
        content = OUTPUT_FORMATS[output_format].render(analysis)
    sys.stdout.buffer.write(content.encode())
