"""Training, a sweep, serving and a model swap on one shared GPU.

`make test-gpu` runs these tests. `THREATWEAVE_TEST_DEVICE=cpu pytest tests/gpu` needs no GPU, and
checks only the tests themselves.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import torch

from tests.commands import (
    assert_runs_unique_and_finished,
    build_set_flags,
    interrupt_process,
    invoke_cli,
    list_stored_runs,
    read_until,
    run_cli,
    start_cli,
    wait_until,
    write_corpus,
    write_records,
)
from tests.technique_samples import TECHNIQUE_CORPUS
from threatweave.models.registry import TRAINABLE_FAMILIES
from threatweave.platform.cluster.ports import find_free_port
from threatweave.platform.cluster.session import run_local_cluster

USES_GPU = os.environ.get("THREATWEAVE_TEST_DEVICE") != "cpu"
pytestmark = [pytest.mark.gpu] if USES_GPU else []


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Run one cluster for all commands, and yield the directory that they share."""
    directory = tmp_path_factory.mktemp("gpu")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("THREATWEAVE_HOME", str(directory / "home"))
        with run_local_cluster(directory / "token", find_free_port()) as address:
            monkeypatch.setenv("RAY_ADDRESS", address)
            yield directory


@pytest.fixture(autouse=True)
def home(root):
    return root / "home"


@pytest.fixture(scope="module")
def runs(root, encoder):
    """Train every family and sweep one, as concurrent commands. Return their MLflow runs."""
    data, technique_data = write_corpus(root / "samples"), root / "technique-samples"
    technique_data.mkdir()
    for split, records in TECHNIQUE_CORPUS.splits.items():
        write_records(technique_data / f"{split}.jsonl", records)
    flags = "--preset=cpu", *build_set_flags(encoder)
    commands = [
        ("train", "extractor", "--data", data, *flags),
        ("train", "atgcn", "--data", data, *flags),
        ("train", "techniques", "--data", technique_data, *flags, "--set=head_rate=0.03"),
        ("sweep", "hdim-jer", "--data", data, "--trials=3", "--seeds=1", *flags),
    ]
    with ThreadPoolExecutor(len(commands) if USES_GPU else 1) as executor:
        list(executor.map(lambda arguments: run_cli(*arguments), commands))
    return list_stored_runs() + list_stored_runs("technique-samples")


@pytest.mark.parametrize("family", TRAINABLE_FAMILIES)
def test_family_trains_on_a_fraction_of_the_gpu(runs, family):
    seed_runs = [run for run in runs if run.info.run_name == f"{family} seed 0"]
    assert seed_runs
    for run in seed_runs:
        assert run.data.metrics["best"] > 80
        gpus = float(re.search(r"([\d.]+) GPU", run.data.tags["share"])[1])
        if USES_GPU:
            gpu_memory_gb = torch.cuda.get_device_properties(0).total_memory / 1e9
            assert 0 < run.data.metrics["training_gb"] < gpus * gpu_memory_gb
            assert gpus < 0.5


def test_sweep_finishes_and_scores_its_winner_on_test(runs):
    assert_runs_unique_and_finished([run for run in runs if "mlflow.parentRunId" in run.data.tags])
    assert sum(run.data.tags["kind"] == "trial" for run in runs) == 3
    (test_f1,) = (run.data.metrics["test"] for run in runs if "test" in run.data.metrics)
    assert test_f1 > 80


@pytest.mark.usefixtures("runs")
def test_server_extracts_and_swaps_models():
    name, port = "models:/samples-hdim-jer", find_free_port()  # `train` and `sweep` added a version
    invoke_cli("models", "promote", f"{name}/1")
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)

    def extract_relation_types():
        response = client.post("/extract", json={"text": "FIN7 used Carbanak."}).raise_for_status()
        return [relation["type"] for relation in response.json()["documents"][0]["relations"]]

    with client, start_cli("serve", "--model", f"{name}@champion", "--port", port) as server:
        read_until(server, "Ctrl-C")
        assert client.get("/info").json()["model"] == f"{name}/1"
        assert extract_relation_types() == ["uses"]
        invoke_cli("models", "promote", f"{name}/2")
        wait_until(lambda: client.get("/info").json()["model"] == f"{name}/2")
        assert extract_relation_types() == ["uses"]
        interrupt_process(server)
