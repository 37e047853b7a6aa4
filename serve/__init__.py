"""Inference: the Python API, report readers, output formats and the HTTP service."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from threatweave.serve.extractor import Extractor

__all__ = ["Extractor"]


def __getattr__(name: str) -> Any:
    # Import lazily, so that commands that only use the registry do not import torch.
    if name != "Extractor":
        raise AttributeError(name)
    from threatweave.serve.extractor import Extractor

    return Extractor
