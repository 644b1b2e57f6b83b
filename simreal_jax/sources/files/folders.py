"""Finding the frames of one recording among the files of a folder, and putting them in order."""

import collections
import logging
import re
from pathlib import Path

import numpy as np

from simreal_jax.errors import UserError, listing

_NUMBER = r"\d+(?:\.\d+)?(?:[eE][-+]\d+)?"

_log = logging.getLogger(__name__)


def frame_files(folder: Path, pattern: str, suffixes: tuple[str, ...]) -> list[Path | None]:
    """The files in order of their numbers, with None for each number that is skipped."""
    series = collections.defaultdict(list)
    for path in sorted(folder.iterdir()):
        is_frame = path.is_file() and path.suffix.lower() in suffixes and path.name[0] not in ".~"
        if is_frame and path.match(pattern):
            series[re.sub(_NUMBER, "*", path.stem).lower(), path.suffix.lower()].append(path)
    if not series:
        raise UserError(
            f"{folder} has no frames that match {pattern!r}. They end in: {listing(suffixes, 30)}."
        )
    recordings = [files for files in series.values() if len(files) > 1] or list(series.values())
    if len(recordings) > 1:
        raise _several(folder, [files[0] for files in recordings])
    (files,) = recordings
    strays = [path.name for others in series.values() if others is not files for path in others]
    if strays:
        _log.warning("%s: leaving out %s, named unlike the frames.", folder, listing(strays, 5))
    if len(files) == 1:
        return list(files)

    # The dot is a decimal point in "t=1.25" but not in "run1.12". Prefer the more even steps.
    readings = [found for number in (_NUMBER, r"\d+") if (found := _in_order(files, number))]
    if not readings:
        raise _several(folder, [files[0], files[-1]])
    files, jumps = min(readings, key=lambda reading: np.abs(reading[1] - 1).sum())
    return _with_gaps(folder, files, np.maximum(jumps.round(), 1))


def _in_order(files: list[Path], number: str) -> tuple[list[Path], np.ndarray] | None:
    """The sorted files and their steps in units of the usual step; None unless the numbers rise."""
    found = [[float(n) for n in re.findall(number, path.stem)] for path in files]
    if len(set(map(len, found))) > 1:
        return None
    order = sorted(range(len(files)), key=found.__getitem__)
    steps = np.diff(np.array(found)[order], axis=0)
    if (steps < 0).any() or not steps.any(axis=1).all():
        return None
    counter = steps[:, (steps > 0).sum(axis=0).argmax()]
    rises = np.sort(counter[counter > 0])
    # The lower median, so that of two steps the shorter is the usual one.
    return [files[i] for i in order], counter / rises[(len(rises) - 1) // 2]


def _with_gaps(folder: Path, files: list[Path], jumps: np.ndarray) -> list[Path | None]:
    gaps = [f"{files[i].name} and {files[i + 1].name}" for i in np.flatnonzero(jumps > 1)]
    missing = int((jumps - 1).sum())
    if missing > len(files):
        _log.warning(
            f"{folder}: the numbering has gaps between {listing(gaps, 5)}, too large to be missing "
            "frames. The files are taken as evenly spaced in time; if they are not, split the "
            "folder."
        )
        return list(files)
    if missing:
        _log.warning(
            f"{folder}: the numbering has a gap between {listing(gaps, 5)}. The {missing} missing "
            "frame(s) are stored as invalid, so the others keep their times."
        )
    spaced: list[Path | None] = [files[0]]
    for path, jump in zip(files[1:], jumps, strict=True):
        spaced += [None] * (int(jump) - 1) + [path]
    return spaced


def _several(folder: Path, examples: list[Path]) -> UserError:
    start = re.match(r"\D*\d?", examples[0].stem)
    pattern = f"{start[0].rstrip('0') if start else ''}*{examples[0].suffix}"
    return UserError(
        f"{folder} holds more than one recording, with files such as "
        f"{listing((path.name for path in examples), 4)}. Pick one, as in `pattern='{pattern}'`; "
        "in a store, each needs its own `name`. If each file is a whole trajectory, give the "
        "files themselves."
    )
