"""The manual's Python examples, `--config`, `--code` and `evaluate --predictions`."""

import json
import re
import sys

import pytest
import yaml

import threatweave
from tests.commands import invoke_cli, list_stored_runs, run_process
from tests.manual import read_example
from tests.samples import OVERFIT_SETTINGS
from threatweave import UserError
from threatweave.models.common.user_code import import_user_module
from threatweave.models.registry import TRAINABLE_FAMILIES
from threatweave.platform.tracking.runs import CONFIG_ARTIFACT, read_text_artifact
from threatweave.platform.training.config import build_configs, flatten_configs
from threatweave.platform.workflows.options import TrainOptions


def test_importing_the_package_loads_no_framework():
    script = "import sys; from threatweave import train, __version__; print(*sys.modules)"
    modules = run_process(sys.executable, "-c", script).stdout.split()
    assert not {"torch", "ray", "mlflow"} & set(modules)


@pytest.mark.parametrize(("user_value", "expected"), [(None, "3000"), ("7", "7")])
def test_openmp_reads_the_spin_count(user_value, expected, monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT")
    if user_value:
        monkeypatch.setenv("GOMP_SPINCOUNT", user_value)
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    result = run_process(sys.executable, "-c", "from threatweave import Extractor; import torch")
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", result.stderr)) == {expected}


@pytest.mark.slow
def test_manual_examples(data, encoder, tmp_path, monkeypatch):
    example = read_example("python.md", "import compare")
    assert len(example.splitlines()) < 20
    settings = OVERFIT_SETTINGS | {"encoder": str(encoder), "epochs": 2}
    options = {"data": str(data), "set": settings, "cpus": 1}
    example = re.sub(r"options = .*", lambda _: f"options = {options!r}", example)
    example = example.replace("trials=6, finalists=1, seeds=3", "trials=2, finalists=1, seeds=1")
    (tmp_path / "pair_product.py").write_text(read_example("python.md", "register_family"))
    config = options | {"family": "pair-product", "set": settings | {"use_sentence": False}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    script = f"""
from threatweave.platform.cluster.session import ray_session
with ray_session(code_modules=["pair_product"]):
    exec({example!r})
    train(config="config.yaml", code="pair_product.py", set={{"epochs": 8}}, out="my-model")
"""
    output = run_process(sys.executable, "-c", script, cwd=tmp_path).stdout
    assert output.split()[:2] == ["seed", "dev_f1"]  # `train` itself prints nothing
    assert "B - A: " in output and "relation_strict" in output

    runs = {run.info.run_name: run for run in list_stored_runs()}
    seed_run = runs["pair-product seed 0"]
    assert seed_run.data.tags["ray.job_id"] and seed_run.data.metrics["train/loss"] > 0
    logged = yaml.safe_load(read_text_artifact(seed_run.info.run_id, CONFIG_ARTIFACT))
    assert logged["set"].items() >= {"epochs": 8, "use_sentence": False}.items()
    assert TrainOptions.load(None, logged).code == ["pair_product"]
    names = re.findall(r"^((?:train|sweep)-\S+)", invoke_cli("runs", "list"), re.MULTILINE)
    assert len(names) == 3
    for name in names:
        run_id = runs[name].info.run_id
        assert name in read_text_artifact(run_id, "report.html")

    with pytest.raises(UserError, match="Set THREATWEAVE_CODE"):
        threatweave.Extractor.load(tmp_path / "my-model")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("THREATWEAVE_CODE", str(tmp_path / "pair_product.py"))
    try:
        result = threatweave.evaluate(tmp_path / "my-model", data=data, split="dev")
    finally:
        TRAINABLE_FAMILIES.pop("pair-product", None)
    assert result.scores.relation.f1 == seed_run.data.metrics["best"] > 50


def test_arguments_override_the_config_file(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("family: bert-vote\nseeds: 3\nworkers: 2\nset: {r-bert.epochs: 9, width: 64}")
    options = TrainOptions.load(path, {"seeds": 5, "workers": None, "set": {"epochs": "1"}})
    assert (options.family, options.seeds, options.workers) == ("bert-vote", 5, 2)
    assert options.overrides == {"epochs": "1", "width": 64}


@pytest.mark.parametrize(
    ("content", "message"),
    [("seed: 3", "seeds"), ("seeds: 0", "seeds"), ("- a", "mapping"), ("a: [", "not valid YAML")],
)
def test_invalid_config_file_is_a_user_error(tmp_path, content, message):
    (tmp_path / "config.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        threatweave.train(config=tmp_path / "config.yaml")


@pytest.mark.parametrize("family", ["atgcn", "extractor"])
def test_logged_settings_rebuild_the_configs_under_any_preset(family):
    configs = build_configs(family, "best", {"epochs": 2})
    logged = yaml.safe_load(yaml.safe_dump(flatten_configs(configs)))
    assert build_configs(family, "cpu", logged) == configs


def test_invalid_code_is_a_user_error(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "json.py").touch()
    with pytest.raises(UserError, match="Rename"):
        import_user_module(str(tmp_path / "json.py"))
    with pytest.raises(UserError, match="Cannot import missing_module"):
        import_user_module("missing_module")
    with pytest.raises(UserError, match="must be a new name"):
        threatweave.register_family(TRAINABLE_FAMILIES["atgcn"])


def test_predictions_file_scores_like_the_model(extractor_directory, data, tmp_path):
    path = tmp_path / "predictions.jsonl"
    command = "evaluate", extractor_directory, "--data", data, "--json", "--predictions"
    invoke_cli(*command, path)
    evaluated = json.loads(invoke_cli(*command, path))  # replaces the earlier predictions
    assert json.loads(invoke_cli("score", data / "test.jsonl", path, "--json")) == evaluated
    first = json.loads(path.read_text().splitlines()[0])
    assert first["gold"]["relations"][0]["type"] == first["relations"][0]["type"] == "uses"
    with pytest.raises(UserError, match="not a predictions file"):
        invoke_cli(*command, data / "test.jsonl")
