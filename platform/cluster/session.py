"""Ray sessions: a connection to `RAY_ADDRESS`, or a loopback cluster with no outbound requests."""

import importlib
import logging
import os
import secrets
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock

from threatweave.models.common.environment import override_environment
from threatweave.models.common.errors import UserError
from threatweave.models.common.paths import get_home_directory
from threatweave.platform.cluster.autoscaler import LOCAL_CLUSTER_VARIABLE, wait_for_first_cpu
from threatweave.platform.cluster.ports import LOOPBACK, find_free_port
from threatweave.platform.cluster.ray_patches import (
    isolate_ray_globals,
    redirect_raylet_output,
    start_loopback_cluster,
    use_loopback_address,
)
from threatweave.serve.registry.client import MLFLOW_ENVIRONMENT
from threatweave.serve.registry.interrupts import INTERRUPT_SIGNALS

_NO_TELEMETRY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",  # Ray sends one report even when disabled
    "HF_HUB_DISABLE_TELEMETRY": "1",
    **MLFLOW_ENVIRONMENT,
}
_RAY_ENVIRONMENT = {
    # Each thread switch adds latency, and inference already has a dedicated thread.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints tables even with verbose=0
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would stop the search but continue the sweep
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # results are logged to MLflow
}
_LOG_LEVELS = {
    **dict.fromkeys(("ray", "ray.train", "ray.tune", "ray.serve", "ray.data"), logging.ERROR),
    # The tuner logs one line for a failed trial, so omit Tune's traceback.
    "ray.tune.execution.tune_controller": logging.CRITICAL,
    "optuna": logging.WARNING,
}
_LOGGING_OPTIONS: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


def is_external_cluster() -> bool:
    """Return whether `RAY_ADDRESS` names an existing cluster."""
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


@contextmanager
def ray_session(*, dashboard: bool = True, code_modules: Sequence[str] = ()) -> Iterator[None]:
    """Use the caller's Ray, connect to `RAY_ADDRESS`, or start a local cluster, for the block.

    The environment, signal handlers and logger levels are restored on exit. Sessions can be nested.

    Args:
        dashboard: Whether a local cluster has one. Ray Train needs it to clean up a killed run.
        code_modules: The names of the modules to upload to the workers of a new connection.
    """
    packages = [importlib.import_module(name.partition(".")[0]) for name in code_modules]
    init_options = {"runtime_env": {"py_modules": packages}} if packages else {}
    with ExitStack() as stack:
        stack.enter_context(_isolate_process_state())
        if ray.is_initialized():
            _configure_driver_process()
        elif is_external_cluster():
            stack.enter_context(_connect_to_cluster(**init_options))
        else:
            # This dashboard's port is not shown, and state tracking costs another process.
            os.environ.setdefault("RAY_TRAIN_ENABLE_STATE_TRACKING", "0")
            token_path = get_home_directory("ray") / "auth_token"
            port = find_free_port() if dashboard else None
            stack.enter_context(run_local_cluster(token_path, port, **init_options))
        yield


@contextmanager
def _connect_to_cluster(**init_options: Any) -> Iterator[None]:
    if os.environ["RAY_ADDRESS"].startswith(f"{LOOPBACK}:"):
        use_loopback_address()
    try:
        ray.init(**_LOGGING_OPTIONS, **init_options)
    except ConnectionError as error:
        raise UserError(f"Cannot reach Ray at RAY_ADDRESS: {error}") from None
    try:
        _configure_driver_process()
        wait_for_first_cpu()
        yield
    finally:
        ray.shutdown()


@contextmanager
def run_local_cluster(
    token_path: Path, dashboard_port: int | None, **init_options: Any
) -> Iterator[str]:
    """Run a one-node cluster for the duration of the block, and yield its address."""
    with _isolate_process_state():
        os.environ["THREATWEAVE_HOME"] = str(get_home_directory())
        os.environ[LOCAL_CLUSTER_VARIABLE] = "1"
        # The watcher is an extra process per run, and applies only to spot instances.
        os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"
        # At Ray's default niceness of 15, a worker gets 3% of a core that another program uses.
        os.environ.setdefault("RAY_worker_niceness", "0")
        _ensure_token_file(token_path)
        os.environ.setdefault("RAY_AUTH_TOKEN_PATH", str(token_path))
        # The path must be short: it contains Unix sockets, whose paths are limited to 107 bytes.
        temp_root = os.environ.get("RAY_TMPDIR", "/tmp")
        temp_directory = Path(tempfile.mkdtemp(prefix="tw-", dir=temp_root))
        try:
            address = start_loopback_cluster(
                temp_directory,
                include_dashboard=dashboard_port is not None,
                dashboard_port=dashboard_port,
                **_LOGGING_OPTIONS,
                **init_options,
            )
            _configure_driver_process()
            yield address
        finally:
            ray.shutdown(wait_for_processes=True)
            shutil.rmtree(temp_directory, ignore_errors=True)


@contextmanager
def _isolate_process_state() -> Iterator[None]:
    """Set Ray's environment variables. On exit, undo all that the session and Ray have changed."""
    with ExitStack() as stack:
        stack.enter_context(override_environment(_NO_TELEMETRY_ENVIRONMENT | _RAY_ENVIRONMENT))
        stack.enter_context(isolate_ray_globals())
        for logger in map(logging.getLogger, _LOG_LEVELS):
            stack.callback(logger.setLevel, logger.level)
        if threading.current_thread() is threading.main_thread():
            for signal_number in INTERRUPT_SIGNALS:
                if (handler := signal.getsignal(signal_number)) is not None:
                    stack.callback(signal.signal, signal_number, handler)
        yield


def _ensure_token_file(path: Path) -> None:
    """Write a random authentication token to `path` unless the file exists."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(get_home_directory("ray") / "token.lock"):
        if not path.exists():
            path.touch(mode=0o600)
            path.write_text(secrets.token_hex(32))


def _configure_driver_process() -> None:
    """Override the output and signal handling that `ray.init` installs."""
    redirect_raylet_output()
    if threading.current_thread() is threading.main_thread():
        # Raise KeyboardInterrupt on SIGTERM and SIGHUP, which ends the open runs and stops Ray.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
            signal.signal(signal.SIGHUP, signal.default_int_handler)
    for logger_name, level in _LOG_LEVELS.items():
        logging.getLogger(logger_name).setLevel(level)
