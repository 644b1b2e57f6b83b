"""A report's folder. `report.json` lists its files, so that a new report replaces only those."""

import fcntl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from simreal_jax.errors import UserError, check_format
from simreal_jax.runs.manifest import read_json, write_json

FORMAT = 1
PAGE = "index.html"
_LISTING = "report.json"


def check_destination(out: Path) -> None:
    """Refuses to overwrite a file, or an index.html that is not an earlier report."""
    if out.is_file():
        raise UserError(f"{out} is a file. Give a folder as `out`.")
    if (out / PAGE).exists() and not _listed(out):
        raise UserError(f"{out / PAGE} is not a report made by simreal. Give another `out`.")


@contextmanager
def sole_writer(out: Path) -> Iterator[None]:
    """Locks the folder, since two tasks of a job array may write the report at the same time."""
    out.mkdir(parents=True, exist_ok=True)
    with (out / ".report.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def replace_files(out: Path, files: Mapping[str, bytes]) -> None:
    """Writes the files by relative path, and deletes the previous report's other files."""
    stale = _listed(out) - files.keys()
    for path in [*out.glob("tables/*"), *out.glob("figures/*")]:
        if path.relative_to(out).as_posix() in stale:
            path.unlink()
    write_json(out / _LISTING, {"format": FORMAT, "files": list(files)})
    for name, content in files.items():
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_bytes(content)


def _listed(out: Path) -> set[str]:
    if not (path := out / _LISTING).exists():
        return set()
    listing = read_json(path)
    if not isinstance(listing, dict) or listing.keys() != {"format", "files"}:
        raise UserError(f"{path} is not a report made by simreal. Give another `out`.")
    check_format(listing, FORMAT, path)
    return set(listing["files"])
