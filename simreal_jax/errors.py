"""`UserError`, and the checks and messages that all layers of the package share."""

import difflib
import importlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

_BUCKETS = ("gs://", "s3://")


class UserError(ValueError):
    """Bad input. The message says what to do; the command line prints it and exits with 2."""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Joins names with commas, and shows only the first `most` of them."""
    shown = [str(name) for name in names]
    if len(shown) > most:
        shown[most:] = [f"and {len(shown) - most} more"]
    return ", ".join(shown) or "none"


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`. It suggests a similar name, if any."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.7)
    hint = f" Did you mean {by_lower[near[0]]!r}?" if near else ""
    return UserError(
        f"Unknown {kind} {name!r}.{hint} Choose from: {listing(by_lower.values(), most=40)}."
    )


def require(module: str, extra: str) -> Any:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs {module} ({error}). In the project's folder, run: pip install '.[{extra}]'"
        ) from None


def check_memory(what: str, needed: float, advice: str, available: float = 0) -> None:
    """Refuses to start on more bytes than are `available`, by default this machine's memory."""
    available = available or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > available:
        raise UserError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, and there are {available / 1e9:,.1f} "
            f"GB. {advice}"
        )


def local_path(place: str | os.PathLike[str]) -> Path:
    """An absolute path. A URL is refused, since it would silently become a folder named "gs:"."""
    if re.match(r"\w\w+:/", text := os.fspath(place).removeprefix("file://")):
        raise UserError(
            f"{place} is a URL, and this needs a local or mounted path. Stores and runs are plain "
            "folders: copy them to and from a gs:// or s3:// bucket, where they can be used."
        )
    return Path(text).expanduser().resolve()


def location(place: str | os.PathLike[str]) -> Path:
    """A local path, or a path in a bucket, which supports only the basic methods of `Path`."""
    if not is_remote(place):
        return local_path(place)
    from etils import epath

    return cast(Path, epath.Path(place))


def is_remote(place: str | os.PathLike[str]) -> bool:
    """Whether the path is in a bucket, where files cannot be locked, appended to or renamed."""
    return os.fspath(place).startswith(_BUCKETS)
