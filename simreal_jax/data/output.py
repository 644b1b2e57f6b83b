"""The rule by which every command writes.

1. It replaces only what this product wrote: `check_replaceable`.
2. It writes into a store or a run only as its owner: `check_outside`.
3. A result appears whole or not at all: `replacing`.
4. It removes what a killed command left in the same folder: `scratch`.
"""

import contextlib
import errno
import itertools
import json
import os
import shutil
import socket
import tempfile
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from simreal_jax.data.locks import lock
from simreal_jax.errors import UserError, is_remote, listing, local_path

Recognise = Callable[[Path], object]  # true for a file that we wrote; it may raise for any other

_SCRATCH = ".simreal-partial-"
_ABANDONED_SECONDS = 24 * 3600
# For each kind of folder with an owner, a JSON file in it, and two nested keys that only ours has.
_OWNED = {
    "store": ("zarr.json", "attributes", "simreal"),
    "run": ("run.json", "config", "augment"),
    "checkpoint": ("about/metadata", "config", "augment"),
}


def output_path(
    out: str | os.PathLike[str],
    suffixes: Collection[str],
    inputs: Iterable[Path],
    ours: Recognise,
    argument: str = "out",
) -> Path:
    """The absolute path of the file `out`, if the rule allows it. No suffixes means any."""
    path = local_path(out)
    if path.is_dir() or (suffixes and path.suffix.lower() not in suffixes):
        ending = f" ending in: {listing(suffixes)}" if suffixes else ""
        raise UserError(f"Cannot write {out}. Give `{argument}` a file{ending}.")
    for source in inputs:
        if path.is_relative_to(source.expanduser().resolve()):
            raise UserError(f"Writing {out} would change the input {source}. Give another `out`.")
    check_outside(path, argument)
    check_replaceable(path, ours, argument)
    return path


def path_beside(out: Path, suffix: str, ours: Recognise) -> Path:
    """A place for a picture of the result `out`. It gets a number if the user has such a file."""
    paths = (out.with_name(f"{out.stem}{f'-{n}' * (n > 1)}{suffix}") for n in itertools.count(1))
    return next(path for path in paths if is_replaceable(path, ours))


def is_replaceable(path: Path, ours: Recognise) -> bool:
    """Whether nothing of the user's would be lost by writing this file."""
    try:
        return not path.exists() or not path.stat().st_size or bool(ours(path))
    except Exception:  # each format's library fails in its own way on a foreign file
        return False


def check_replaceable(path: Path, ours: Recognise, argument: str) -> None:
    """Refuses to replace a file unless an earlier use of the same command could have written it."""
    if not is_replaceable(path, ours):
        raise UserError(
            f"{path} exists, and is not an earlier result of this command. Move it away, or give "
            f"another `{argument}`."
        )


def check_outside(path: Path, argument: str) -> None:
    """Refuses a path inside a store, a run or a checkpoint."""
    for folder in () if is_remote(path) else path.parents:
        if kind := kind_of(folder):
            raise UserError(
                f"{path} is inside the {kind} {folder}, which other commands never change. Give "
                f"`{argument}` a place outside it."
            )


def kind_of(folder: Path) -> str:
    """Whether the folder is a "store", a "run" or a "checkpoint". Any other gives ""."""
    for kind, (name, key, inner) in _OWNED.items():
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            if inner in json.loads((folder / name).read_bytes())[key]:
                return kind
    return ""


def lack_of_room(error: BaseException) -> str:
    """The system's words, if the error is that of a full disk, a quota or a limit on file size."""
    causes = map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
    return next((cause for cause in causes if cause in str(error)), "")


def not_written(folder: Path, cause: object) -> OSError:
    """The error for a result that found no room."""
    return OSError(
        f"Cannot write in {folder} ({cause}). Free some disk space, raise the limit on the size "
        "of a file (ulimit -f), or write somewhere else."
    )


def write_file(path: Path, content: str | bytes) -> None:
    """Writes the file in one step, so that a reader never sees half of it."""
    content = content.encode() if isinstance(content, str) else content
    with contextlib.nullcontext(path) if is_remote(path) else replacing(path) as partial:
        partial.write_bytes(content)  # an upload to a bucket is one step


def made_once(path: Path, make: Callable[[Path], None]) -> Path:
    """The folder `path`, which `make` first writes if it is absent."""
    if not path.exists():
        try:
            with replacing(path) as partial:
                make(partial)
        except OSError:
            if not path.exists():  # otherwise another process was quicker
                raise
    return path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to, and moves it to `path` if the writing succeeds."""
    with scratch(path.parent) as folder:
        yield (partial := folder / path.name)
        partial.replace(path)


@contextlib.contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A hidden folder in `parent`. If this process is killed, the next one to come removes it."""
    parent.mkdir(parents=True, exist_ok=True)
    sweep(parent)
    while True:  # another process's sweep may take the folder just before it is locked
        with contextlib.ExitStack() as stack:
            folder = Path(tempfile.mkdtemp(prefix=_own_prefix(), dir=parent))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            try:
                stack.enter_context(lock(folder / "lock"))
                (folder / "new").mkdir()
            except FileNotFoundError:
                continue
            try:
                yield folder / "new"
            except Exception as error:  # each format's library has its own type of error
                if isinstance(error, UserError) or not (cause := lack_of_room(error)):
                    raise
                raise not_written(parent, cause) from None
            return


def sweep(parent: Path) -> None:
    """Removes the scratch folders whose processes have ended.

    Some file systems lock on one host only, so another host's folder must also be a day old.
    """
    for folder in parent.glob(f"{_SCRATCH}*"):
        with contextlib.suppress(OSError), lock(folder / "lock", wait=False) as is_locked:
            is_old = time.time() - (folder / "lock").stat().st_mtime > _ABANDONED_SECONDS
            if is_old or (is_locked and folder.name.startswith(_own_prefix())):
                shutil.rmtree(folder)


def _own_prefix() -> str:
    return f"{_SCRATCH}{zlib.crc32(socket.gethostname().encode()):08x}-"
