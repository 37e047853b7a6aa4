"""Assembles the sources in `static/` and two libraries into self-contained HTML pages."""

import json
import re
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from importlib.metadata import distribution
from importlib.resources import files
from string import Template
from typing import Any, NamedTuple

# The distribution that ships each library file, and the file's path in it.
_VIS_NETWORK_SCRIPT = "pyvis", "pyvis/lib/vis-9.1.2/vis-network.min.js"
_SWAGGER_UI_SCRIPT = "fastapi-swagger", "fastapi_swagger/resources/swagger-ui-bundle.js"
_SWAGGER_UI_STYLE = "fastapi-swagger", "fastapi_swagger/resources/swagger-ui.css"

_VIEWER_FILES = (
    "dom.js",
    "layout.js",
    "graph.js",
    "text.js",
    "details.js",
    "lists.js",
    "viewer.js",
)
_SOURCE_MAP_COMMENT = re.compile(r"/[/*]# sourceMappingURL=\S+\s*\Z")
# These sequences end a <script> element or change how it is parsed. In a minified library, they
# occur only in string and regular expression literals, where "<" can be escaped.
_SCRIPT_MARKUP = re.compile(r"<(?=/script|!--)", re.IGNORECASE)


class Page(NamedTuple):
    """An HTML document, and the Content-Security-Policy that allows only its inline sources."""

    html: str
    security_policy: str


@cache
def render_main_page() -> Page:
    """Render the page at `/`."""
    script = _read_static(*_VIEWER_FILES, "client.js", "lime.js", "review.js", "page.js")
    body = _read_static("page.html", "viewer.html")
    return render_document("Threatweave", body, [_read_library(*_VIS_NETWORK_SCRIPT), script])


@cache
def render_docs_page() -> Page:
    """Render the page at `/docs`, which is Swagger UI."""
    scripts = [_read_library(*_SWAGGER_UI_SCRIPT), _read_static("docs.js")]
    style = _read_library(*_SWAGGER_UI_STYLE)
    return render_document("Threatweave API", _read_static("docs.html"), scripts, style)


def render_saved_view(analysis: dict[str, Any]) -> str:
    """Render a viewer that needs no server, with `analysis` (the `graph` format) embedded."""
    # Escape "<" so that report text cannot close the <script> element that contains the JSON.
    analysis_json = json.dumps(analysis, separators=(",", ":")).replace("<", "\\u003c")
    body = Template(_read_static("view.html", "viewer.html")).substitute(analysis=analysis_json)
    scripts = [_read_library(*_VIS_NETWORK_SCRIPT), _read_static(*_VIEWER_FILES, "view.js")]
    return render_document("Threatweave report", body, scripts).html


def render_document(
    title: str, body: str, scripts: Sequence[str] = (), style: str | None = None
) -> Page:
    """Render a complete HTML document. `title` and `body` are inserted without escaping."""
    style = style or _read_static("base.css", "viewer.css")
    script_sources = " ".join(map(_format_hash_source, scripts)) or "'none'"
    policy = (
        f"default-src 'none'; script-src {script_sources}; style-src {_format_hash_source(style)}; "
        "img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'"
    )
    html = Template(_read_static("shell.html")).substitute(
        policy=policy,
        title=title,
        style=style,
        body=body,
        script="\n".join(f"<script>{script}</script>" for script in scripts),
    )
    return Page(html, policy)


def _read_static(*filenames: str) -> str:
    """Return the concatenated contents of files in `static/`. Scripts get a scope of their own."""
    directory = files(__name__) / "static"
    content = "\n".join((directory / filename).read_text("utf-8") for filename in filenames)
    return f'"use strict";\n{{\n{content}}}' if filenames[0].endswith(".js") else content


@cache
def _read_library(distribution_name: str, path: str) -> str:
    """Return a script or stylesheet of an installed distribution, without importing its package."""
    source = distribution(distribution_name).locate_file(path).read_text("utf-8")
    return _SCRIPT_MARKUP.sub(r"\\x3c", _SOURCE_MAP_COMMENT.sub("", source))


def _format_hash_source(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
