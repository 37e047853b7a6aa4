"""Parquet cache of the built-in corpora."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from threatweave.models.common.atomic_write import atomic_write
from threatweave.models.common.paths import get_home_directory
from threatweave.models.data.records import RECORD_ADAPTER
from threatweave.platform.datasets.corpus import SPLITS, Splits
from threatweave.platform.datasets.diagnostics import Diagnostics
from threatweave.platform.datasets.formats.records import iter_parquet_rows, write_parquet

type CorpusBuilder = Callable[[Diagnostics], Splits]

_DIAGNOSTICS_FILE = "diagnostics.json"


def load_cached_splits(name: str, build_splits: CorpusBuilder) -> tuple[Splits, Diagnostics]:
    """Load corpus `name` from the cache, calling `build_splits` first on a cache miss."""
    cache_directory = get_home_directory("corpora") / f"{name}-{_hash_package_files()}"
    with FileLock(f"{cache_directory}.lock"):
        if not cache_directory.exists():
            _write_cache_entry(cache_directory, build_splits)
    splits = {
        split: [RECORD_ADAPTER.validate_python(row) for row in iter_parquet_rows(path)]
        for split in SPLITS
        if (path := cache_directory / f"{split}.parquet").exists()
    }
    return splits, Diagnostics(**json.loads((cache_directory / _DIAGNOSTICS_FILE).read_bytes()))


def _write_cache_entry(cache_directory: Path, build_splits: CorpusBuilder) -> None:
    with atomic_write(cache_directory) as temporary_directory:
        temporary_directory.mkdir()
        diagnostics = Diagnostics()
        for split, records in build_splits(diagnostics).items():
            write_parquet(records, temporary_directory / f"{split}.parquet")
        download_prefix = f"{get_home_directory('downloads')}{os.sep}"
        for locations in diagnostics.locations.values():
            locations[:] = [location.removeprefix(download_prefix) for location in locations]
        diagnostics_json = json.dumps(vars(diagnostics))
        (temporary_directory / _DIAGNOSTICS_FILE).write_text(diagnostics_json, encoding="utf-8")


def _hash_package_files() -> str:
    """Hash the readers, labels and checksums, so that an upgrade invalidates the cache."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.*")):
        if path.suffix != ".pyc":
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
