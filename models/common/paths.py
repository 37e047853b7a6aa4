"""The location of persistent state, `THREATWEAVE_HOME`."""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

_PRIVATE_MODE = 0o700
# Release 0.3.0 created these subdirectories with the umask's mode.
_STATE_DIRECTORIES = ("corpora", "downloads", "mlflow", "models", "ray", "scratch")


def get_home_directory(*parts: str) -> Path:
    """Return a directory under `THREATWEAVE_HOME`, created if missing and private to its owner.

    An existing root keeps its mode, because it may be a directory with other uses, such as `/tmp`.
    """
    configured_root = os.environ.get("THREATWEAVE_HOME") or user_data_path("threatweave")
    root = Path(configured_root).expanduser().resolve()
    root.mkdir(_PRIVATE_MODE, parents=True, exist_ok=True)
    if parts:
        (root / parts[0]).mkdir(_PRIVATE_MODE, exist_ok=True)
    for name in _STATE_DIRECTORIES:
        with suppress(OSError):  # missing, read-only, or owned by another user
            if (root / name).is_dir() and (root / name).stat().st_mode & 0o077:
                (root / name).chmod(_PRIVATE_MODE)
    directory = root.joinpath(*parts)
    directory.mkdir(parents=True, exist_ok=True)
    return directory
