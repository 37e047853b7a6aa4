"""Fixtures for the platform tests."""

import pytest

from tests.commands import write_corpus


@pytest.fixture
def data(tmp_path):
    """A corpus directory with the sample records, to pass as `--data`."""
    return write_corpus(tmp_path / "samples")
