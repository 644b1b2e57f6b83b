"""A report's folder. `report.json` lists its files, so that a new report replaces only those."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from simreal_jax.data.json_files import read_json, write_json
from simreal_jax.data.locks import lock
from simreal_jax.data.output import check_outside, check_replaceable, write_file
from simreal_jax.errors import UserError

FORMAT = 1
PAGE = "index.html"
_LISTING = "report.json"
_FOLDERS = "tables", "figures"


@dataclass(frozen=True)
class _Listing:
    files: tuple[str, ...]


def check_destination(out: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuses a folder in which a report cannot be written, before anything is drawn."""
    for folder in (out, *(out / name for name in _FOLDERS)):
        if folder.is_file():
            raise UserError(f"{folder} is a file, where a folder is needed. Give another `out`.")
    for source in inputs:
        if out.is_relative_to(source.expanduser().resolve()):
            raise UserError(f"Writing {out} would change the input {source}. Give another `out`.")
    check_outside(out / PAGE, "out")
    check_replaceable(out / PAGE, _listed(out).__contains__, "out")


@contextmanager
def sole_writer(out: Path) -> Iterator[None]:
    """Locks the folder, since two tasks of a job array may write the report at the same time."""
    out.mkdir(parents=True, exist_ok=True)
    with lock(out / ".report.lock"):
        yield


def replace_files(out: Path, files: Mapping[str, bytes]) -> None:
    """Writes the files by relative path, and deletes the previous report's other files."""
    listed, new = _listed(out), [out / name for name in files]
    for path in new:
        check_replaceable(path, listed.__contains__, "out")
    found = [*out.glob("*.nc"), *(p for name in _FOLDERS for p in out.glob(f"{name}/*"))]
    stale = [path for path in found if path in listed and path not in new]
    for path in stale:
        path.unlink()
    write_json(out / _LISTING, {"format": FORMAT, "files": list(files)})
    for path, content in zip(new, files.values(), strict=True):
        write_file(path, content)


def _listed(out: Path) -> set[Path]:
    try:
        return {out / name for name in read_json(out / _LISTING, _Listing, FORMAT).files}
    except FileNotFoundError:
        return set()
    except UserError as error:
        raise UserError(f"{error} Or give another `out`.") from None
