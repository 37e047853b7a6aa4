"""The output formats of an analysis."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from threatweave.serve.graph.types import Analysis
from threatweave.serve.outputs.csv import render_csv
from threatweave.serve.outputs.iocs import render_iocs
from threatweave.serve.outputs.misp import render_misp_event
from threatweave.serve.outputs.navigator import render_navigator_layer
from threatweave.serve.outputs.stix.bundle import to_bundle
from threatweave.serve.web import render_saved_view


class OutputFormat(NamedTuple):
    """The file suffix, media type and serializer of an output format."""

    suffix: str
    media_type: str
    render: Callable[[Analysis], str]


def _render_graph(analysis: Analysis) -> str:
    return json.dumps(analysis.to_json()) + "\n"


def _render_stix(analysis: Analysis, *, indicators: bool = False) -> str:
    return json.dumps(to_bundle(analysis, indicators=indicators)) + "\n"


def _render_html(analysis: Analysis) -> str:
    return render_saved_view(analysis.to_json())


OUTPUT_FORMATS = {
    "graph": OutputFormat(".json", "application/json", _render_graph),
    "stix": OutputFormat(".json", "application/json", _render_stix),
    "csv": OutputFormat(".csv", "text/csv", render_csv),
    "iocs": OutputFormat(".csv", "text/csv", render_iocs),
    "misp": OutputFormat(".json", "application/json", render_misp_event),
    "html": OutputFormat(".html", "text/html", _render_html),
    "navigator": OutputFormat(".json", "application/json", render_navigator_layer),
    # A separate format, because threat platforms use imported indicator objects for detection.
    "stix-indicators": OutputFormat(
        ".json", "application/json", partial(_render_stix, indicators=True)
    ),
}
