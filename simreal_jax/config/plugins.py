"""Importing a user's own network or loss, which a config names as `module:Name`."""

import importlib
import importlib.util
import itertools
import re
import sys
from pathlib import Path
from typing import Any

from simreal_jax.errors import UserError


def import_named(reference: str) -> Any:
    """Imports `Name` from an installed module, or from one in the current folder.

    A run may come from someone else, so no file inside a run's folder is ever imported.
    """
    module, _, name = reference.partition(":")
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", reference) or ".__main__" in module:
        raise UserError(f"Cannot import {reference!r}. Write module:Name, without a path or .py.")
    for package in itertools.accumulate(module.split("."), lambda a, b: f"{a}.{b}"):
        if package not in sys.modules:
            _import(package, reference)
    if not hasattr(sys.modules[module], name):
        where = "the script that trained the run" if module == "__main__" else module
        raise UserError(
            f"Cannot import {reference}: there is no {name} here. Define it in {where}."
        )
    return getattr(sys.modules[module], name)


def _import(module: str, reference: str) -> None:
    importlib.invalidate_caches()
    try:
        if not importlib.util.find_spec(module) and not _in_a_run(Path.cwd()):
            sys.path.append(str(Path.cwd()))
        found = importlib.util.find_spec(module)
        if found and found.origin and _in_a_run(Path(found.origin).resolve().parent):
            raise UserError(
                f"{found.origin} is inside a run's folder, and code from there is never run. If "
                "you trust it, copy it to another folder."
            )
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{reference} needs the module {error.name}, which was not found. Install it, or put "
            "its file in the current folder or on PYTHONPATH. A run's own folder is not searched."
        ) from None


def _in_a_run(folder: Path) -> bool:
    """Whether the folder is inside a work directory or a checkpoint."""
    marks = ("run.json", "checkpoints"), ("about", "params", "optimizer")
    places = itertools.product([folder, *folder.parents], marks)
    return any(all((place / name).exists() for name in names) for place, names in places)
