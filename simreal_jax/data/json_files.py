"""Our JSON files. What is read is checked against type annotations, and a fault names the file."""

import json
from pathlib import Path
from typing import Any

import msgspec

from simreal_jax.data.output import write_file
from simreal_jax.errors import UserError


def write_json(path: Path, content: Any) -> None:
    """Replaces the file in one step."""
    write_file(path, json.dumps(content, indent=2) + "\n")


def read_json(path: Path, kind: Any = Any, newest: int | None = None) -> Any:
    """The file's content as a `kind`. With `newest`, it must have a "format" up to that version."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None
    if newest:
        check_format(content, newest, path)
    return parsed(kind, content, path)


def check_format(record: Any, supported: int, path: Path) -> None:
    """Refuses a record that has no version, or that a later release wrote in a newer format."""
    version = record.get("format") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise damaged(path, "it has no format version")
    if version > supported:
        raise UserError(
            f"{path} has format version {version}, and this simreal_jax reads up to {supported}. "
            "Upgrade simreal_jax."
        )


def damaged(path: Path, cause: object) -> UserError:
    """The error for a file whose content is not what we wrote."""
    return UserError(
        f"{path} is damaged, or was not written by simreal_jax ({cause}). Restore it from a copy."
    )


def parsed(kind: Any, content: Any, path: Path) -> Any:
    """Converts content from the file `path` to a `kind`, such as a dataclass of tuples."""
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        raise damaged(path, error) from None
