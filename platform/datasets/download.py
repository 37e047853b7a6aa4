"""Download and checksum verification of the built-in corpora's source files."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from tqdm import tqdm

from threatweave.models.common.atomic_write import atomic_write
from threatweave.models.common.errors import UserError
from threatweave.models.common.paths import get_home_directory

DEFAULT_BASE_URL = "https://raw.githubusercontent.com"
CHECKSUM_FILE = Path(__file__).with_name("sources.sha256")


def read_checksums() -> dict[str, str]:
    """Return the SHA-256 of each pinned source file, by name."""
    checksum_lines = CHECKSUM_FILE.read_text("utf-8").splitlines()
    return {name: checksum for checksum, name in map(str.split, checksum_lines)}


def fetch_files(names: Sequence[str]) -> list[Path]:
    """Return verified local copies of the files named `owner/repository/commit/path`."""
    checksums = read_checksums()
    base_url = os.environ.get("THREATWEAVE_MIRROR") or DEFAULT_BASE_URL
    with httpx.Client(follow_redirects=True, timeout=60) as client, ThreadPoolExecutor(8) as pool:
        paths = pool.map(lambda name: _fetch_file(client, base_url, name, checksums[name]), names)
        return list(tqdm(paths, "Fetching", len(names), leave=False, disable=None, unit="file"))


def _fetch_file(client: httpx.Client, base_url: str, name: str, checksum: str) -> Path:
    local_path = get_home_directory("downloads") / name
    if local_path.exists() and hashlib.sha256(local_path.read_bytes()).hexdigest() == checksum:
        return local_path
    source = f"{base_url.rstrip('/')}/{name}"
    try:
        if source.startswith(("http://", "https://")):
            content = client.get(source).raise_for_status().content
        else:
            content = Path(source).expanduser().read_bytes()
    except (httpx.HTTPError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"Cannot fetch {source}: {cause}. To use a local copy, set THREATWEAVE_MIRROR to a "
            "directory with the layout owner/repository/commit/path."
        ) from None
    if hashlib.sha256(content).hexdigest() != checksum:
        raise UserError(f"Checksum mismatch for {source}: expected SHA-256 {checksum}.")
    with atomic_write(local_path) as temporary_path:
        temporary_path.write_bytes(content)
    return local_path
