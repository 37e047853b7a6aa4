"""The names of the output formats, importable without loading their serializers."""

from typing import Literal

# `json` is the records alone. Every other name is a key of `outputs.OUTPUT_FORMATS`.
FormatName = Literal[
    "json", "graph", "stix", "stix-indicators", "misp", "iocs", "csv", "navigator", "html"
]
