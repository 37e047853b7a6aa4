"""`threatweave quickstart`: training, a sweep and serving on the starter corpus."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import httpx

from threatweave.platform.cluster.ports import LOOPBACK, find_free_port
from threatweave.platform.cluster.server import serve_model
from threatweave.platform.datasets.catalog import load_corpus
from threatweave.platform.reports.artifact import log_report
from threatweave.platform.training.config import build_configs
from threatweave.platform.tuning.search_space import SearchSpace
from threatweave.platform.tuning.space_files import load_space
from threatweave.platform.workflows.resume_state import ResumeState
from threatweave.platform.workflows.sweep import run_sweep
from threatweave.platform.workflows.train import train_family
from threatweave.platform.workflows.workspace import open_workspace
from threatweave.serve.graph.entity_linking import EntityLinker
from threatweave.serve.http.access import get_api_token
from threatweave.serve.registry.client import CHAMPION_ALIAS
from threatweave.serve.registry.resolver import log_model_summary, resolve_model

log = logging.getLogger(__name__)

_SAMPLE_REPORT_PATH = Path(__file__).with_name("sample-report.txt")
_NEXT_STEPS = """
This model was trained only on synthetic sentences. Commands to try next:
  threatweave report latest
  threatweave up        (the MLflow UI and the Ray dashboard)
  threatweave train extractor --data threat-reports

These use the bundled model, which was trained on real reports:
  threatweave extract REPORT.pdf
  threatweave serve"""


def run_quickstart(overrides: Mapping[str, Any]) -> Iterator[str]:
    """Train every family, serve the extractor, and yield output lines as they become available."""
    corpus = load_corpus("starter")
    space = load_space("quickstart", overrides)
    assert isinstance(space, SearchSpace)
    atgcn_configs = build_configs("atgcn", space.preset, overrides)
    vote_configs = build_configs("bert-vote", space.preset, overrides)
    all_configs = [*space.build_all_configs(), *atgcn_configs, *vote_configs]
    report = _SAMPLE_REPORT_PATH.read_text("utf-8")
    with open_workspace(corpus, all_configs, ResumeState.open("quickstart")) as workspace:
        log.info("Step 1 of 4: training atgcn")
        yield from train_family("atgcn", atgcn_configs, 1, workspace).lines
        log.info("Step 2 of 4: training bert-vote")
        yield from train_family("bert-vote", vote_configs, 1, workspace).lines
        log.info("Step 3 of 4: sweeping hdim-jer, then training its best settings over seeds")
        yield from run_sweep(space, space.family, workspace).lines
        log_report(workspace.command_name)
        log.info("Step 4 of 4: serving")
        model_uri = f"models:/{corpus.name}-extractor@{CHAMPION_ALIAS}"
        response = _serve_and_extract(model_uri, report)
    yield f"\nA synthetic sample report:\n\n{report}\nIts triples, from POST {response.url}:\n"
    (record,) = response.json()["documents"]
    for relation in record["relations"]:
        head = record["entities"][relation["head"]]
        tail = record["entities"][relation["tail"]]
        yield (
            f"  {relation['score']:.2f}  {head['text']} ({head['type']})  {relation['type']}  "
            f"{tail['text']} ({tail['type']})"
        )
    yield _NEXT_STEPS


def _serve_and_extract(model_uri: str, report: str) -> httpx.Response:
    """Deploy `model_uri` temporarily, and return its response to `POST /extract` for `report`."""
    resolved_model = log_model_summary(resolve_model(model_uri))
    token = get_api_token()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    # Ignore proxy environment variables, so that the report stays on this machine.
    client = httpx.Client(headers=headers, timeout=120, trust_env=False)
    with client, serve_model(resolved_model, LOOPBACK, find_free_port(), EntityLinker()) as url:
        return client.post(f"{url}/extract", json={"text": report}).raise_for_status()
