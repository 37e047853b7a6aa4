"""Importing the modules in which users define their own model families."""

import importlib
import os
import sys
from pathlib import Path

from threatweave.models.common.errors import UserError

CODE_VARIABLE = "THREATWEAVE_CODE"


def import_user_module(location: str) -> str:
    """Import a module by name or by the path of its file or package, and return its name.

    A name is also searched for in the working directory.
    """
    path = Path(location).expanduser().resolve()
    is_path = location.endswith(".py") or os.sep in location
    name, directory = (path.stem, path.parent) if is_path else (location, Path.cwd())
    if is_path and not path.exists():
        raise UserError(f"Cannot import {location}: there is no such file or directory.")
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UserError(f"Cannot import {location}: {error}.") from None
    if is_path and not Path(module.__file__ or path).resolve().is_relative_to(path):
        raise UserError(f"Rename {location}: the module name '{name}' is {module.__file__}.")
    return name


def import_modules_from_environment() -> list[str]:
    """Import the modules that `THREATWEAVE_CODE` lists, and return their names."""
    locations = os.environ.get(CODE_VARIABLE, "").split(os.pathsep)
    return [import_user_module(location) for location in locations if location]
