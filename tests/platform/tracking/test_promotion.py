"""Champion and default model selection, on a real MLflow store."""

import os
import shutil
import sqlite3
import stat
import sys
import tempfile
from contextlib import closing
from copy import copy
from dataclasses import replace
from pathlib import Path

import pytest

from tests.commands import invoke_cli, run_process
from tests.samples import CORPUS, RECORDS, build_untrained_model, train_model
from tests.tracked_models import finalize_model
from threatweave.models.common.errors import UserError
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.models.serialization import load_model, save_model
from threatweave.platform.datasets.catalog import load_corpus
from threatweave.platform.tracking.ensembles import build_extractor
from threatweave.platform.tracking.promotion import promote_best
from threatweave.platform.tracking.registry import list_versions
from threatweave.platform.tracking.runs import TrackedRun, read_json_artifact
from threatweave.serve import Extractor
from threatweave.serve.registry.client import get_mlflow_client, get_tracking_uri
from threatweave.serve.registry.resolver import resolve_model


@pytest.fixture
def submit_model(tmp_path):
    """Return a function that registers a model and returns the promotion summary lines."""

    def submit_model(model, corpus=CORPUS):
        work_directory = Path(tempfile.mkdtemp(dir=tmp_path))

        def assemble_extractor(member_directories, run):
            joint, *votes = map(load_model, member_directories)
            extractor = build_extractor(joint, votes[0] if votes else None, corpus)
            return finalize_model(extractor, run, work_directory / "extractor")

        with TrackedRun(corpus, "candidate", "train") as run:
            # Calibration modifies the model, which other tests share.
            candidate = finalize_model(copy(model), run, work_directory / "model")
            return promote_best([candidate], run, assemble_extractor)

    return submit_model


def get_champion_versions():
    return {
        version.name: int(version.version)
        for version, is_champion in list_versions()
        if is_champion
    }


def test_only_better_model_becomes_champion(submit_model, trained, encoder):
    untrained_model = build_untrained_model("hdim-jer", encoder)[0]
    submit_model(untrained_model)
    submit_model(trained("hdim-jer"))
    assert "version 2 stays champion" in submit_model(untrained_model)[0]
    assert get_champion_versions() == {"samples-hdim-jer": 2, "samples-extractor": 2}


def test_extractor_must_outscore_champion_extractor(submit_model, trained):
    submit_model(trained("hdim-jer"))
    assert "version 1 stays champion with 100.0" in submit_model(trained("bert-vote"))[1]
    assert resolve_model(None).name == "models:/samples-extractor/1"
    invoke_cli("models", "promote", "models:/samples-extractor/2")
    assert Extractor.load().get_info()["members"] == ("hdim-jer", "bert-vote")


def test_champion_is_reevaluated_on_changed_dev_split(submit_model, trained):
    relabeled_records = [replace(RECORDS[0], relations=()), *RECORDS[1:]]
    changed_corpus = replace(CORPUS, splits={"train": RECORDS, "dev": relabeled_records})
    assert "dev F1 100.0" in submit_model(trained("atgcn"))[0]
    assert "stays champion with 94.7" in submit_model(trained("atgcn"), changed_corpus)[0]


def rename_corpus(name):
    return replace(CORPUS, name=name)


@pytest.mark.parametrize("name", ["conll04", "starter"])
def test_demo_corpus_replaces_default_only_manually(submit_model, trained, encoder, name):
    submit_model(build_untrained_model("hdim-jer", encoder)[0])
    lines = submit_model(trained("hdim-jer"), rename_corpus(name))
    assert resolve_model(None).name == "models:/samples-extractor/1"
    assert f"models promote models:/{name}-extractor/1" in lines[-1]
    invoke_cli("models", "promote", f"models:/{name}-extractor/1")
    assert resolve_model(None).name == f"models:/{name}-extractor/1"


def test_other_corpus_must_outscore_default(submit_model, trained, encoder):
    submit_model(build_untrained_model("hdim-jer", encoder)[0], rename_corpus("starter"))
    assert resolve_model(None).name == "models:/starter-extractor/1"
    submit_model(trained("hdim-jer"))
    assert resolve_model(None).name == "models:/samples-extractor/1"
    submit_model(trained("hdim-jer"), rename_corpus("other"))
    assert resolve_model(None).name == "models:/samples-extractor/1"


def test_corpus_with_other_labels_does_not_replace_default(submit_model, trained, encoder):
    submit_model(trained("hdim-jer"))
    records = [
        replace(
            record,
            relations=tuple(
                replace(relation, type=f"x-{relation.type}") for relation in record.relations
            ),
        )
        for record in RECORDS
    ]
    corpus = replace(CORPUS, name="news", splits={"train": records, "dev": records})
    lines = submit_model(train_model("hdim-jer", encoder, corpus)[0], corpus)
    assert resolve_model(None).name == "models:/samples-extractor/1"
    assert "lacks the labels" in lines[-1]


def truncate_file(uri, name):
    path = resolve_model(uri).directory / name
    os.truncate(path, path.stat().st_size // 2)


def test_corrupt_champion_loses_alias(submit_model, trained):
    submit_model(trained("hdim-jer"))
    submit_model(trained("bert-vote"))
    truncate_file("models:/samples-hdim-jer/1", "weights.safetensors")
    truncate_file("models:/samples-bert-vote/1", "r-bert/encoder/tokenizer.json")
    shutil.rmtree(resolve_model(None).directory)
    submit_model(trained("hdim-jer"))
    assert get_champion_versions() == {"samples-hdim-jer": 2, "samples-extractor": 3}
    assert Extractor.load().get_info()["members"] == ("hdim-jer",)


def test_truncated_weights_are_neither_exported_nor_promoted(submit_model, trained, tmp_path):
    submit_model(trained("atgcn"))
    uri = "models:/samples-atgcn/1"
    truncate_file(uri, "weights.safetensors")
    with pytest.raises(UserError, match="incomplete"):
        invoke_cli("models", "export", uri, "--out", tmp_path / "exported")
    assert not (tmp_path / "exported").exists()
    with pytest.raises(UserError, match="incomplete"):
        invoke_cli("models", "promote", uri)


def convert_to_0_3_layout(home):
    """Make each version's source the artifact of its run, as release 0.3.0 did."""
    source = "(SELECT artifact_uri || '/model' FROM runs WHERE run_uuid = run_id)"
    with closing(sqlite3.connect(home / "mlflow" / "mlflow.db")) as connection, connection:
        connection.execute(
            f"UPDATE model_versions SET source = {source}, storage_location = {source}"
        )
    shutil.rmtree(home / "mlflow" / "registry", ignore_errors=True)


def purge_experiment(name):
    client = get_mlflow_client()
    client.delete_experiment(client.get_experiment_by_name(name).experiment_id)
    with pytest.raises(UserError, match="is deleted"):
        TrackedRun(CORPUS, "candidate", "train")
    uri = get_tracking_uri()
    run_process(
        sys.executable, "-m", "mlflow", "gc", "--backend-store-uri", uri, "--tracking-uri", uri
    )
    assert client.get_experiment_by_name(name) is None


def test_registered_model_survives_mlflow_gc(submit_model, trained):
    submit_model(trained("hdim-jer"))
    purge_experiment("samples")
    assert load_model(resolve_model(None).directory).evaluate(RECORDS).relation.f1 == 100
    assert "version 1 stays champion" in submit_model(trained("hdim-jer"))[0]


@pytest.mark.parametrize("layout", ["current", "0.3.0"])
def test_moved_home_retains_models_and_runs(submit_model, trained, home, monkeypatch, layout):
    submit_model(trained("hdim-jer"))
    if layout == "0.3.0":
        convert_to_0_3_layout(home)
    new_home = home.rename(home.with_name("moved home"))
    monkeypatch.setenv("THREATWEAVE_HOME", str(new_home))
    assert Extractor.load().get_info()["members"] == ("hdim-jer",)
    assert (
        read_json_artifact(list_versions()[0][0].run_id, "dev_scores.json")["relation"]["f1"] == 100
    )
    submit_model(trained("atgcn"))
    assert not home.exists()
    shutil.rmtree(new_home / "mlflow" / "artifacts")
    assert load_model(resolve_model(None).directory).evaluate(RECORDS).relation.f1 == 100


@pytest.fixture
def umask_022():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_home_directory_is_private(umask_022, home):
    load_corpus("starter")
    assert get_mode(home) == get_mode(home / "corpora") == 0o700
    for directory in (home, home / "corpora"):  # as release 0.3.0 created them
        directory.chmod(0o755)
    get_tracking_uri()
    assert get_mode(home / "corpora") == get_mode(home / "mlflow") == 0o700


def test_exported_files_follow_the_umask(umask_022, trained, tmp_path):
    source, target = tmp_path / "saved", tmp_path / "exported"
    save_model(trained("hdim-jer"), source, CORPUS.origin)
    assert get_mode(source / "weights.safetensors") == 0o644
    os.umask(0o027)
    invoke_cli("models", "export", source, "--out", target)
    modes = {(path.is_dir(), get_mode(path)) for path in [target, *target.rglob("*")]}
    assert modes == {(True, 0o750), (False, 0o640)}


def test_cached_champion_is_invalidated_by_promotion(submit_model, trained, encoder):
    def resolve_in_subprocess():
        script = "import sys; from threatweave.serve.registry.resolver import resolve_model;"
        script += "print(resolve_model(None).name, 'mlflow' in sys.modules)"
        return run_process(sys.executable, "-c", script).stdout.split()

    submit_model(build_untrained_model("hdim-jer", encoder)[0])
    assert resolve_in_subprocess() == ["models:/samples-extractor/1", "True"]
    assert resolve_in_subprocess() == ["models:/samples-extractor/1", "False"]
    submit_model(trained("hdim-jer"))
    assert resolve_in_subprocess() == ["models:/samples-extractor/2", "True"]


@pytest.fixture
def install_bundled_model(tmp_path, monkeypatch):
    """Return a function that installs an HDIM-JER as the bundled extractor."""
    monkeypatch.setenv("THREATWEAVE_BUNDLED_MODELS", str(tmp_path / "package"))
    directory = tmp_path / "package" / "extractor"
    return lambda joint: save_model(EnsembleExtractor(joint), directory, CORPUS.origin)


def test_bundled_model_stays_default_until_outscored(
    install_bundled_model, submit_model, trained, encoder, home
):
    untrained_model = build_untrained_model("hdim-jer", encoder)[0]
    install_bundled_model(untrained_model)
    assert resolve_model(None) == resolve_model("bundled")
    assert not list(home.rglob("*.db"))
    for name in ("starter", "conll04"):
        lines = submit_model(trained("hdim-jer"), rename_corpus(name))
        assert "The bundled model stays the default" in lines[-1]
    assert "it scores" in submit_model(untrained_model)[-1]
    assert resolve_model(None).name == "bundled"
    submit_model(trained("hdim-jer"))
    assert resolve_model(None).name == "models:/samples-extractor/2"
    invoke_cli("models", "promote", "bundled")
    assert resolve_model(None).name == "bundled"
