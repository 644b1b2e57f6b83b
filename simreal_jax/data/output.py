"""Writing an output file safely: no input is overwritten, and no half-written file is left."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from simreal_jax.errors import UserError, listing, local_path


def output_path(
    out: str | os.PathLike[str], suffixes: Collection[str], inputs: Iterable[Path]
) -> Path:
    """The absolute path of `out`, which must have one of the suffixes and be outside the inputs."""
    path = local_path(out)
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UserError(f"Cannot write {out}. Give `out` a file ending in: {listing(suffixes)}.")
    for source in inputs:
        if path.is_relative_to(source.expanduser().resolve()):
            raise UserError(f"Writing {out} would change the input {source}. Give another `out`.")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to, and moves it to `path` if the writing succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        yield (partial := Path(folder, path.name))
        partial.replace(path)
