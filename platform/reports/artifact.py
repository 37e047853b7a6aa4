"""The HTML report as an artifact of a finished command's top-level runs."""

import logging

from threatweave.platform.reports.run_reader import find_root_runs
from threatweave.serve.registry.client import get_mlflow_client

log = logging.getLogger(__name__)

REPORT_ARTIFACT = "report.html"


def log_report(command_name: str) -> None:
    """Render and log the report of `command_name`. A failure is only a warning."""
    try:
        from threatweave.platform.reports.page import render_report

        name, roots = find_root_runs(command_name)
        html = render_report(name, roots)
        for root in roots:
            get_mlflow_client().log_text(root.run.id, html, REPORT_ARTIFACT)
    except Exception as error:  # the models are already registered
        log.warning("Cannot log %s to MLflow: %s", REPORT_ARTIFACT, error)
