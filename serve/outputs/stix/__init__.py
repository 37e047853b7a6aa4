"""STIX 2.1 output."""

from threatweave.serve.outputs.stix.bundle import to_bundle

__all__ = ["to_bundle"]
