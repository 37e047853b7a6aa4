"""Fixtures and process-wide settings for all tests."""

import os
import signal
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.samples import CORPUS, make_encoder, train_model
from threatweave.models.classifiers.vote import BertVote
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.models.serialization import save_model

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the tiny encoder is slower with more threads

# A background process ignores SIGINT, and the subprocesses under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests must not touch the user's cluster, store or server.
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "THREATWEAVE_API_TOKEN"):
    os.environ.pop(name, None)
os.environ.pop("THREATWEAVE_TECHNIQUES", None)
# Hide the bundled models, whose encoders come from the hub: this directory contains none.
os.environ["THREATWEAVE_BUNDLED_MODELS"] = str(Path(__file__).parent)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A temporary `THREATWEAVE_HOME`."""
    monkeypatch.setenv("THREATWEAVE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def mirror():
    """The directory that holds a local copy of the public corpora."""
    directory = os.environ.get("THREATWEAVE_MIRROR", "")
    if not directory or not Path(directory).is_dir():
        pytest.skip("THREATWEAVE_MIRROR does not name a local copy of the public corpora")
    return Path(directory)


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """The directories of two tiny encoders, by architecture."""
    return {
        architecture: make_encoder(tmp_path_factory.mktemp(architecture), architecture)
        for architecture in ("bert", "roberta")
    }


@pytest.fixture(scope="session")
def encoder(encoders):
    """The directory of the tiny BERT encoder."""
    return encoders["bert"]


@pytest.fixture(scope="session")
def trained(encoders):
    """A function that returns a cached model of a family, overfitted to the sample records."""

    @cache
    def get_model(family, architecture="bert"):
        if family == "bert-vote":
            return BertVote(
                get_model("r-bert", architecture), get_model("bert-gat", architecture), alpha=0.5
            )
        if family == "extractor":
            return EnsembleExtractor(
                get_model("hdim-jer", architecture),
                get_model("bert-vote", architecture),
                weight=0.4,
                confidence_threshold=1.1,
            )
        return train_model(family, encoders[architecture])[0]

    return lambda family, architecture="bert": get_model(family, architecture)


@pytest.fixture(scope="session")
def extractor_directory(trained, tmp_path_factory):
    """The directory of a saved extractor ensemble."""
    directory = tmp_path_factory.mktemp("extractor")
    save_model(trained("extractor"), directory, CORPUS.origin)
    return directory
