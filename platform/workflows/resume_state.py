"""The persistent state from which `--resume` continues a command."""

import json
import logging
import re
import secrets
import shutil
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from threatweave.models.common.atomic_write import atomic_write
from threatweave.models.common.errors import UserError, make_unknown_name_error
from threatweave.models.common.paths import get_home_directory
from threatweave.platform.cluster.storage import StorageDirectory, has_shared_storage
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.distributed.job import CHECKPOINT_FILE
from threatweave.platform.tracking.runs import (
    COMMAND_TAG,
    PARENT_RUN_TAG,
    find_runs,
    read_json_artifact,
)
from threatweave.serve.registry.client import get_mlflow_client

log = logging.getLogger(__name__)

STATE_FILE = "plan.json"
_NAME_PATTERN = r"[a-z]+-\d{4}-[0-9a-f]{6}"
_BUDGET_KEYS = ("trials", "minutes")  # the arguments that `--resume` may raise
# Marks that a search has finished. Its trials are stored in MLflow and leave no other file here.
SEARCH_FINISHED_FILE = "search-finished"
# The command-line spelling of the arguments whose flag is not `--KEY`.
_ARGUMENT_NAMES = {"family": "FAMILY", "spaces": "SPACE", "settings": "--set", "start": "--from"}


@dataclass
class ResumeState:
    """One invocation of `train`, `sweep` or `quickstart`.

    Attributes:
        command: The subcommand.
        name: The unique name that `--resume` and `report` take.
        arguments: The command-line arguments that were specified.
        resolved: Values derived at the start, such as absolute paths, the preset and data hashes.
    """

    command: str
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    resolved: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def open(cls, command: str, resume: str | None = None, **arguments: Any) -> Self:
        """Create a state, or load the one named `resume`.

        When resuming, each of `arguments` must be unset or equal to its stored value. Only
        `trials` and `minutes` may be raised, which also extends a finished sweep.
        """
        arguments = {key: value for key, value in arguments.items() if value}
        if resume is None:
            name = f"{command}-{datetime.now():%m%d}-{secrets.token_hex(3)}"
            return cls(command, name, arguments)
        has_budget = any(key in arguments for key in _BUDGET_KEYS)
        state = cls._load_state(command, resume, has_budget=has_budget)
        for key, value in arguments.items():
            stored_value = state.arguments.get(key)
            if value != stored_value and not state._raise_budget(key, value):
                flag = _ARGUMENT_NAMES.get(key, f"--{key}")
                original = f"with {flag}={stored_value}" if stored_value else f"without {flag}"
                raise UserError(
                    f"Cannot resume {resume} with {flag}={value}: it was started {original}. "
                    f"Omit {flag}, or start a new {command} command."
                )
        return state

    @classmethod
    def _load_state(cls, command: str, name: str, has_budget: bool) -> Self:
        paths = get_home_directory("scratch").glob(f"{command}-*/{STATE_FILE}")
        paths_by_name = {path.parent.name: path for path in paths}
        if name in paths_by_name:
            fields = json.loads(paths_by_name[name].read_bytes())
        else:
            fields = _read_logged_state(name, has_budget) if name.startswith(command) else None
        if fields:
            return cls(fields["command"], fields["name"], fields["given"], fields["decided"])
        if paths_by_name:
            raise make_unknown_name_error(f"unfinished {command}", name, paths_by_name)
        raise UserError(f"Cannot resume '{name}': there is no unfinished {command} command.")

    def _raise_budget(self, key: str, value: Any) -> bool:
        """Set the budget `key` of every search, unless that would lower one. Return success."""
        spaces = self.resolved.get("spaces", {}).values()
        searches = [space for space in spaces if "search" in space]
        if key not in _BUDGET_KEYS or not searches:
            return False
        if any(space[key] is None or space[key] > value for space in searches):
            return False
        self.arguments[key] = value
        for space in searches:
            space[key] = value
        return True

    def to_json(self) -> dict[str, Any]:
        """Return the contents of the state file."""
        return {
            "command": self.command,
            "name": self.name,
            "given": self.arguments,
            "decided": self.resolved,
        }

    def save(self) -> None:
        """Write the state file atomically."""
        with atomic_write(self.directory / STATE_FILE) as temporary_path:
            temporary_path.write_text(json.dumps(self.to_json()), encoding="utf-8")

    @property
    def storage(self) -> StorageDirectory:
        """The location of checkpoints and unregistered models, which by default is `directory`."""
        return StorageDirectory.from_environment() / self.name

    @property
    def directory(self) -> Path:
        """The driver's directory, with the state file and the models to register."""
        return get_home_directory("scratch") / self.name

    @property
    def has_started(self) -> bool:
        """Whether `activate` has been entered, by this process or an earlier one."""
        return "hashes" in self.resolved

    def resolve_location(
        self, key: str, location: str | Path | None, builtin_names: Container[object] = ()
    ) -> str | None:
        """Store and return `location`, or return the one stored under `key` if it is None.

        Paths are stored as absolute. They may be specified again when resuming, because each Ray
        job has a different working directory.
        """
        if location is None:
            return self.resolved.get(key)
        is_builtin = location in builtin_names
        self.resolved[key] = location if is_builtin else str(Path(location).expanduser().resolve())
        return str(location)

    @contextmanager
    def activate(self, corpus: Corpus) -> Iterator[None]:
        """Check that `corpus` is unchanged, lock the state directory, and delete it on success.

        A `UserError` also deletes it, but only on a first attempt that has made no progress.
        """
        is_resumed = self.has_started
        labels = corpus.schema.model_dump_json()
        fingerprint = corpus.hashes | {"name": corpus.name, "labels": labels}
        if self.resolved.setdefault("hashes", fingerprint) != fingerprint:
            raise UserError(f"Cannot resume {self.name}: the corpus differs from the original.")
        self.directory.mkdir(exist_ok=True)
        try:
            lock = FileLock(self.directory / "lock", timeout=0).acquire()
        except Timeout:
            raise UserError(f"{self.name} is still running.") from None
        with lock:
            self.save()
            try:
                yield
            except BaseException as error:
                is_resumable = (
                    is_resumed or self._has_progress() or not isinstance(error, UserError)
                )
                if self.command == "quickstart" or not is_resumable:
                    self._delete_state()
                else:
                    log.warning("To resume: threatweave %s --resume %s", self.command, self.name)
                raise
            self._delete_state()

    def _delete_state(self) -> None:
        with suppress(OSError, UserError):  # unreachable storage must not replace the outcome
            self.storage.delete()
        shutil.rmtree(self.directory, ignore_errors=True)

    def _has_progress(self) -> bool:
        """Return whether a search has finished, or a checkpoint or model is stored."""
        try:
            paths = self.storage.list_files()
        except OSError, UserError:
            paths = []
        has_files = any(path.name == CHECKPOINT_FILE or path.parts[0] == "models" for path in paths)
        return has_files or (self.directory / SEARCH_FINISHED_FILE).exists()


def _read_logged_state(name: str, has_budget: bool) -> Any:
    """Return the state that the command `name` logged to MLflow, or None if it cannot continue.

    A finished sweep continues with a new budget. An unfinished command whose directory was lost
    with the head continues from shared storage.
    """
    if not re.fullmatch(_NAME_PATTERN, name):
        return None
    runs = [run for run in find_runs({COMMAND_TAG: name}) if PARENT_RUN_TAG not in run.data.tags]
    is_finished = all(run.info.status == "FINISHED" for run in runs)
    if not runs or not (has_budget if is_finished else has_shared_storage()):
        return None
    run_id = runs[-1].info.run_id
    if STATE_FILE not in {artifact.path for artifact in get_mlflow_client().list_artifacts(run_id)}:
        return None
    return read_json_artifact(run_id, STATE_FILE)
