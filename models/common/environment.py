"""Temporary changes to the process's environment variables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables`. On exit, revert them and every other variable that the block has changed.

    `unittest.mock.patch.dict` clears the environment before restoring it, which other threads see.
    """
    original = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original.items() - os.environ.items())
