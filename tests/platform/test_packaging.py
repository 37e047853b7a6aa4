"""Tests of the package installed outside the checkout, with this environment's dependencies."""

import shutil
import site
import sys
from pathlib import Path

import pytest

from tests.commands import run_process

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def install_package(source, venv_directory):
    """Install `source` in a new virtual environment. Return its Python and the installed paths."""
    run_process(sys.executable, "-m", "venv", "--without-pip", venv_directory)
    (site_packages,) = venv_directory.glob("lib/*/site-packages")
    # Python does not process .pth files in these paths, so the editable install stays hidden.
    (site_packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    python = venv_directory / "bin" / "python"
    options = "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile"
    run_process(python, "-m", "pip", "install", *options, source, cwd=venv_directory)
    package_directory = site_packages / "threatweave"
    script = "import threatweave; print(*threatweave.__path__)"
    result = run_process(python, "-c", script, cwd=venv_directory)
    assert result.stdout.strip() == str(package_directory)
    return python, {path.relative_to(site_packages) for path in package_directory.rglob("*")}


def test_wheel_contains_every_source_file_and_its_command_runs(tmp_path):
    run_process(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")  # built from the sdist
    python, wheel_paths = install_package(wheel, tmp_path / "wheel")
    if (ROOT / ".git").exists() and shutil.which("git"):
        _, git_paths = install_package(f"git+{ROOT.as_uri()}", tmp_path / "git")
        assert git_paths == wheel_paths
    source_paths = {
        "threatweave" / path.relative_to(ROOT)
        for package in ("models", "platform", "search_spaces", "serve")
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert not source_paths - wheel_paths
    command = python.with_name("threatweave"), "sweep", "quickstrat"
    result = run_process(*command, cwd=tmp_path, expect_success=False)
    assert "Did you mean 'quickstart'" in result.stderr  # it imports the workflows and lists spaces
