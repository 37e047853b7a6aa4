"""Output that is either complete or absent, even if the process is interrupted."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from threatweave.models.common.errors import UserError


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `target` on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_directory = Path(tempfile.mkdtemp(dir=target.parent, prefix=".partial-"))
    temporary_path = temporary_directory / target.name
    try:
        yield temporary_path
        temporary_path.replace(target)
    finally:
        shutil.rmtree(temporary_directory)


def prepare_output_directory(path: Path) -> Path:
    """Check that `path` is absent or an empty directory, create its parent, and resolve it.

    Call this before the work starts, so that no file is overwritten and no result is lost.
    """
    path = path.resolve()
    try:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise UserError(f"{path} already exists. Specify a new or empty directory.")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    return path
