"""Checksums of a checkpoint's files. Without them, Orbax restores flipped bits silently."""

import json
import zlib
from collections.abc import Iterator
from pathlib import Path


def seal(checkpoint: Path, items: tuple[str, ...]) -> None:
    """Records the CRC-32 of every file of the items."""
    for item in items:
        (checkpoint / f"{item}.crc32").write_text(json.dumps(dict(_sums(checkpoint / item))))


def verify(checkpoint: Path, item: str) -> None:
    """Raises a ValueError that names the first file that is gone or differs from its record."""
    found = dict(_sums(checkpoint / item))
    recorded = json.loads((checkpoint / f"{item}.crc32").read_bytes())
    if not recorded or not isinstance(recorded, dict):
        raise ValueError(f"{item}.crc32 holds no checksums")
    for name, crc in recorded.items():
        if found.get(name) != crc:
            raise ValueError(f"{item}/{name} does not match its checksum")


def _sums(folder: Path, prefix: str = "") -> Iterator[tuple[str, int]]:
    for path in folder.iterdir():
        if path.is_dir():
            yield from _sums(path, f"{prefix}{path.name}/")
        else:
            yield prefix + path.name, zlib.crc32(path.read_bytes())
