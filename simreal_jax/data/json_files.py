"""Our JSON files. What is read is checked against type annotations, and a fault names the file."""

import dataclasses
import functools
import json
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simreal_jax.data.output import write_file
from simreal_jax.errors import UserError

_NAMES = {
    str: "a text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}
_annotations: Any = functools.cache(typing.get_type_hints)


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
        return _converted(kind, content, "")
    except ValueError as error:
        raise damaged(path, error) from None


def _converted(kind: Any, value: Any, key: str) -> Any:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return value
    if origin is types.UnionType:  # only ever `X | None`
        return None if value is None else _converted(inner[0], value, key)
    if origin is tuple:
        kinds = inner[:1] * len(_plain(list, value, key)) if ... in inner else inner
        if len(_plain(list, value, key)) != len(kinds):
            raise ValueError(f"{key} must have {len(kinds)} entries")
        return tuple(_converted(k, v, key) for k, v in zip(kinds, value, strict=True))
    if origin in (dict, Mapping):
        entries = _plain(dict, value, key).items()
        return {k: _converted(inner[1], v, f"{key}.{k}".lstrip(".")) for k, v in entries}
    if not dataclasses.is_dataclass(kind):
        return _plain(kind, value, key)
    found = {}
    for field in dataclasses.fields(kind):
        name = f"{key}.{field.name}".lstrip(".")
        if field.name in _plain(dict, value, key):
            found[field.name] = _converted(_annotations(kind)[field.name], value[field.name], name)
        elif field.default is field.default_factory:  # it has neither
            raise ValueError(f"{name} is missing")
    return typing.cast(Any, kind)(**found)


def _plain(kind: type, value: Any, key: str) -> Any:
    accepted: Any = {float: int | float, list: list | tuple}.get(kind, kind)
    if not isinstance(value, accepted):
        raise ValueError(f"{key or 'the content'} must be {_NAMES[kind]}, not {str(value)[:40]!r}")
    return value
