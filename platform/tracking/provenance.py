"""The tags and datasets that identify the code, data and Ray job of a run."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path
from typing import TYPE_CHECKING

from threatweave.platform.datasets.corpus import Corpus

if TYPE_CHECKING:
    from mlflow.entities import DatasetInput

_LOGGED_PACKAGES = ("threatweave", "torch", "transformers", "ray")
_CONTEXTS_BY_SPLIT = {"train": "training", "dev": "validation", "test": "testing"}


def get_provenance_tags(corpus: Corpus) -> dict[str, str]:
    """Return the data hashes, package versions, source commit and Ray job ID."""
    return {
        "corpus": corpus.name,
        **{f"data_hash.{split}": digest for split, digest in corpus.hashes.items()},
        **{f"version.{package}": version(package) for package in _LOGGED_PACKAGES},
        "mlflow.source.name": "threatweave",
        "mlflow.source.type": "LOCAL",
        **_get_commit_tags(),
        **get_ray_job_tags(),
    }


def get_ray_job_tags() -> dict[str, str]:
    """Return the IDs under which Ray's dashboard lists this driver, if it is connected."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return {}
    tags = {"ray.job_id": ray.get_runtime_context().get_job_id()}
    job_config = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    if submission_id := job_config.get("metadata", {}).get("job_submission_id"):
        tags["ray.submission_id"] = submission_id
    return tags


def build_dataset_input(corpus: Corpus, split: str) -> DatasetInput:
    """Describe a split by its name, content hash and size. The records are not logged."""
    from mlflow.entities import Dataset, DatasetInput, InputTag

    dataset = Dataset(
        name=f"{corpus.name}/{split}",
        digest=corpus.hashes[split],
        source_type="code",
        source=json.dumps({"tags": {"corpus": corpus.name, "split": split}}),
        profile=json.dumps({"num_rows": len(corpus.splits[split])}),
    )
    return DatasetInput(dataset, [InputTag("mlflow.data.context", _CONTEXTS_BY_SPLIT[split])])


@cache
def _get_commit_tags() -> dict[str, str]:
    """Return Threatweave's commit, if it runs from a checkout or was installed from Git."""
    root = Path(__file__).resolve().parents[2]
    if (root / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        output = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout
        commit, _, suffix = output.strip().partition("-")
        tags = {"mlflow.source.git.commit": commit, "mlflow.source.git.dirty": str(bool(suffix))}
        return tags if commit else {}
    origin = json.loads(distribution("threatweave").read_text("direct_url.json") or "{}")
    commit = origin.get("vcs_info", {}).get("commit_id")
    return {"mlflow.source.git.commit": commit} if commit else {}
