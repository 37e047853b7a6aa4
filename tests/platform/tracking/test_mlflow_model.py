"""Registered models, used through MLflow's own API and commands."""

import json
import os
import subprocess
from copy import copy
from dataclasses import replace

import httpx
import pandas
import psutil
import pytest

from tests.commands import BIN, get_process_tree, kill_processes, read_until, run_process
from tests.manual import read_example
from tests.samples import CORPUS, RECORDS
from tests.tracked_models import finalize_model
from threatweave.platform.cluster.ports import find_free_port
from threatweave.platform.tracking.registry import register_model, set_champion
from threatweave.platform.tracking.runs import TrackedRun
from threatweave.serve import Extractor
from threatweave.serve.registry.client import get_tracking_uri

URI = "models:/threat-reports-extractor@champion"
TEXTS = [record.text for record in RECORDS[:2]]


@pytest.fixture
def register(trained, tmp_path, monkeypatch):
    """Return a function that makes a family's model the champion and returns its URI."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", get_tracking_uri())

    def register_family(family):
        run = TrackedRun(replace(CORPUS, name="threat-reports"), family, "seed")
        version = register_model(finalize_model(copy(trained(family)), run, tmp_path / family))
        set_champion(version)
        return f"models:/{version.name}@champion"

    yield register_family
    import mlflow

    mlflow.set_tracking_uri(None)


def test_manual_example_and_input_forms(register, monkeypatch):
    register("extractor")
    classifier_uri = register("r-bert")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    namespace = {}
    exec(read_example("training.md", "pyfunc"), namespace)
    model, extractor = namespace["model"], Extractor.load(URI)
    assert namespace["records"] == extractor.extract(["APT28 used X-Agent."])
    expected = extractor.extract(TEXTS)
    assert expected[0]["relations"]
    assert model.predict(TEXTS) == model.predict(pandas.DataFrame({"text": TEXTS})) == expected
    assert model.predict(TEXTS[0]) == model.predict({"text": TEXTS[0]}) == expected[:1]
    assert model.predict([]) == []
    first, second = model.predict([{"text": TEXTS[0], "id": 7, "tlp": "red"}, {"text": TEXTS[1]}])
    assert (first["id"], first["tlp"], second) == ("7", "RED", expected[1])

    classifier = namespace["mlflow"].pyfunc.load_model(classifier_uri)
    assert len(classifier.predict(classifier.input_example)[0]["entities"]) == 2
    assert classifier.predict(RECORDS[0].to_json())[0]["relations"]
    mixed = classifier.predict([RECORDS[0].to_json(), {"text": "<e1>A</e1> used <e2>B</e2>."}])
    assert mixed[1]["text"] == "A used B."


@pytest.mark.slow
def test_mlflow_models_predict_and_serve(register, tmp_path):
    register("extractor")
    expected = Extractor.load(URI).extract(TEXTS)
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    options = "-m", URI, "--env-manager", "local"
    pandas.DataFrame({"text": TEXTS}).to_csv(tmp_path / "texts.csv", index=False)
    files = "-t", "csv", "-i", tmp_path / "texts.csv", "-o", tmp_path / "output.json"
    run_process(BIN / "mlflow", "models", "predict", *options, *files, env=environment)
    assert json.loads((tmp_path / "output.json").read_bytes()) == {"predictions": expected}

    port = find_free_port()
    command = [BIN / "mlflow", "models", "serve", *options, "--port", str(port)]
    with psutil.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            read_until(server, "Uvicorn running")
            records = [{"text": text} for text in TEXTS]
            for body in ({"inputs": TEXTS}, {"inputs": records}, {"dataframe_records": records}):
                response = httpx.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=60)
                assert response.json() == {"predictions": expected}
        finally:
            kill_processes(get_process_tree(server))
