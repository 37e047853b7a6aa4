"""`ray job submit` against `threatweave up`."""

import os

import httpx

from tests.commands import (
    BIN,
    build_set_flags,
    interrupt_process,
    read_until,
    run_cli,
    run_process,
    start_cli,
    write_corpus,
)
from threatweave.platform.cluster.ports import find_free_port


def test_submitted_sweep_appears_in_dashboard_and_registers_best_model(tmp_path, encoder):
    project, user_home = tmp_path / "project", tmp_path / "user"
    project.mkdir()
    user_home.mkdir()
    write_corpus(project / "samples")
    env = os.environ | {"HOME": str(user_home)}
    dashboard_port, mlflow_port = find_free_port(), find_free_port()
    dashboard_url, mlflow_url = (
        f"http://127.0.0.1:{dashboard_port}",
        f"http://127.0.0.1:{mlflow_port}",
    )
    with start_cli(
        "up", "--dashboard-port", dashboard_port, "--mlflow-port", mlflow_port, env=env
    ) as services:
        read_until(services, "Ctrl-C")
        sweep = ["threatweave", "sweep", "atgcn", "--data", "samples", "--trials", 2, "--seeds", 1]
        submit = [BIN / "ray", "job", "submit", "--address", dashboard_url, "--working-dir", "."]
        command = *submit, "--", *sweep, *build_set_flags(encoder)
        log = run_process(*command, cwd=project, env=env).stdout
        assert f"MLflow: {mlflow_url}/#/experiments/" in log
        assert "Phase: searching atgcn" in log and "trial 2 of 2 (" in log

        assert httpx.get(f"{dashboard_url}/api/jobs/", timeout=120).status_code == 401
        headers = {"Authorization": f"Bearer {(user_home / '.ray' / 'auth_token').read_text()}"}
        jobs = httpx.get(f"{dashboard_url}/api/jobs/", headers=headers, timeout=120).json()
        statuses = [job["status"] for job in jobs if "sweep atgcn" in job["entrypoint"]]
        assert statuses == ["SUCCEEDED"]
        train_runs = httpx.get(
            f"{dashboard_url}/api/train/v2/runs/v1", headers=headers, timeout=120
        ).json()
        ((name, status),) = ((run["name"], run["status"]) for run in train_runs["train_runs"])
        assert (name.rpartition("-")[0], status) == ("atgcn-seed-0", "FINISHED")
        models = httpx.get(
            f"{mlflow_url}/api/2.0/mlflow/registered-models/search", timeout=120
        ).json()
        assert [model["name"] for model in models["registered_models"]] == ["samples-atgcn"]
        interrupt_process(services)
    model_row = run_cli("models", "list", cwd=user_home).stdout.splitlines()[1].split()
    assert model_row == ["models:/samples-atgcn/1", "@champion", "atgcn", "samples", "100.0"]
