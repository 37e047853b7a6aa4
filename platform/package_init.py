"""Train, tune and serve models that turn threat reports into entities and relations.

This file is installed as `threatweave/__init__.py`. Its names are imported on first use, because
PyTorch and Ray take seconds to load.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from threatweave.models.common.errors import UserError
    from threatweave.models.registry import register_family
    from threatweave.platform.api import compare, evaluate, sweep, train
    from threatweave.serve.extractor import Extractor

    __version__: str

# OpenMP reads this when torch is imported. By default a thread busy-waits 300,000 times at each
# barrier, which multiplies the time of a step when another process occupies one of the cores.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

__all__ = [
    "Extractor",
    "UserError",
    "__version__",
    "compare",
    "evaluate",
    "register_family",
    "sweep",
    "train",
]

_MODULES_BY_NAME = {
    "Extractor": "threatweave.serve.extractor",
    "UserError": "threatweave.models.common.errors",
    "register_family": "threatweave.models.registry",
    **dict.fromkeys(("compare", "evaluate", "sweep", "train"), "threatweave.platform.api"),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("threatweave")
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'threatweave' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return __all__
