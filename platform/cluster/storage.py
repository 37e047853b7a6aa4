"""The storage for checkpoints and unregistered models, which every node must be able to reach."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from pyarrow import fs

from threatweave.models.common.errors import UserError
from threatweave.models.common.paths import get_home_directory

STORAGE_VARIABLE = "THREATWEAVE_STORAGE"


def has_shared_storage() -> bool:
    """Return whether `THREATWEAVE_STORAGE` is set."""
    return bool(os.environ.get(STORAGE_VARIABLE))


@dataclass(frozen=True)
class StorageDirectory:
    """A directory on a PyArrow filesystem, which is how Ray Train and Tune address storage."""

    filesystem: fs.FileSystem
    path: str

    @classmethod
    def from_local(cls, directory: Path) -> Self:
        """Wrap a directory on this node."""
        return cls(fs.LocalFileSystem(), str(directory))

    @classmethod
    def from_environment(cls) -> Self:
        """Return `THREATWEAVE_STORAGE`, or by default a directory in `THREATWEAVE_HOME`."""
        location = os.environ.get(STORAGE_VARIABLE)
        if not location:
            return cls.from_local(get_home_directory("scratch"))
        if "://" not in location:
            return cls.from_local(Path(location).expanduser().resolve())
        try:
            return cls(*fs.FileSystem.from_uri(location))
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot open {STORAGE_VARIABLE}: {error}") from None

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.filesystem, f"{self.path.rstrip('/')}/{name}")

    def create(self) -> None:
        """Create the directory. Raises `UserError` if the storage is not writable."""
        try:
            self.filesystem.create_dir(self.path)
        except OSError as error:
            raise UserError(f"Cannot write to {STORAGE_VARIABLE}: {error}") from None

    def list_files(self) -> list[PurePosixPath]:
        """Return the relative path of every file, recursively. A missing directory has none."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=True)
        return [
            PurePosixPath(entry.path).relative_to(self.path)
            for entry in self.filesystem.get_file_info(selector)
            if entry.is_file
        ]

    def copy_to(self, target: StorageDirectory) -> None:
        """Replace the contents of `target` with those of this directory."""
        if target == self:
            return
        target.delete()
        for name in self.list_files():
            target.filesystem.create_dir(str(target.path / name.parent))
            fs.copy_files(
                str(self.path / name),
                str(target.path / name),
                source_filesystem=self.filesystem,
                destination_filesystem=target.filesystem,
            )

    def delete(self) -> None:
        """Delete the directory and its contents, if it exists."""
        with suppress(FileNotFoundError):
            self.filesystem.delete_dir(self.path)
