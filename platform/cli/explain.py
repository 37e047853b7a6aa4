"""The `threatweave explain` command."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo, style

from threatweave.models.common.errors import UserError
from threatweave.platform.cli.options import ModelOption

_TOP_WORD_COUNT = 10


def explain(
    text: Annotated[
        str, Argument(help='A sentence such as "<e1>APT28</e1> used <e2>X-Agent</e2>."')
    ],
    model: ModelOption = None,
    label: Annotated[
        str | None, Option(help="Relation label to explain.", show_default="the most probable")
    ] = None,
    html_path: Annotated[
        Path | None, Option("--html", metavar="FILE", help="Also write the result as HTML.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print every word's weight as JSON.")] = False,
) -> None:
    """Show LIME word weights for Bert-Vote's label: positive in green, negative in red."""
    from threatweave.models.data.entity_markers import parse_entity_markers
    from threatweave.serve import Extractor
    from threatweave.serve.explain.render import (
        format_headline,
        iter_shaded_segments,
        render_explanation_html,
    )

    record = parse_entity_markers(text)
    explanation = Extractor.load(model).explain(record, label)
    if as_json:
        print(json.dumps(explanation))
    else:
        echo(format_headline(record, explanation))
        segments = iter_shaded_segments(record, explanation)
        echo("".join(_style_segment(segment.text, segment.shade) for segment in segments) + "\n")
        # Print the weights too, because colors are stripped when stdout is not a terminal.
        words = sorted(explanation["words"], key=lambda word: -abs(word["weight"]))
        for word in words[:_TOP_WORD_COUNT]:
            echo(f"{word['weight']:+z.3f}  {word['text']}")
    if html_path:
        try:
            html_path.write_text(render_explanation_html(record, explanation), "utf-8")
        except OSError as error:
            raise UserError(f"Cannot write {html_path}: {error.strerror}.") from None


def _style_segment(text: str, shade: int | None) -> str:
    """Color `text` by the sign of `shade`. A `shade` of None denotes an entity."""
    if shade is None:
        return style(text, bold=True, underline=True)
    return style(text, fg="green" if shade > 0 else "red") if shade else text
