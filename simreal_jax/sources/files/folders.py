"""Finding the frames of one recording among the files of a folder, and putting them in order."""

import collections
import glob
import logging
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files import times

_NUMBER = r"\d+(?:\.\d+)?(?:[eE][-+]\d+)?"
# In "t-2.4", the dash may be a minus. Not so in "t-0001" or "t-0.0", nor after another word.
_AFTER_TIME = re.compile(r"(?<![a-z])(?:t|time|tau|phase)-(?!0\d)(?=[0.]*[1-9])", re.IGNORECASE)

_log = logging.getLogger(__name__)


def suffix(path: Path) -> str:
    """The suffix in lower case. The end of "field-0.005" or of "FFF.1-0005" is not one."""
    return path.suffix.lower() if re.fullmatch(r"\.[a-zA-Z]\w*", path.suffix) else ""


def _stem(path: Path) -> str:
    return path.stem if suffix(path) else path.name


def data_files(folder: Path, pattern: str, suffixes: tuple[str, ...]) -> list[Path]:
    """The files that match the pattern and have one of the suffixes, or none."""
    paths = (path for path in folder.iterdir() if path.name[0] not in ".~")
    paths = (path for path in paths if suffix(path) in ("", *suffixes) and path.match(pattern))
    return sorted((path for path in paths if path.is_file()), key=lambda path: path.name)


def time_folders(folder: Path) -> dict[float, Path]:
    """The folders that are named after a time, as OpenFOAM's are, in order."""
    named = (path for path in folder.iterdir() if re.fullmatch(f"-?{_NUMBER}", path.name))
    return dict(sorted((float(path.name), path) for path in named if path.is_dir()))


def one_recording(folder: Path, files: list[Path], is_data: Callable[[Path], bool]) -> list[Path]:
    """The files whose names differ only in their numbers, as B001.txt and B002.txt do."""
    series = collections.defaultdict(list)
    for path in files:
        series[re.sub(f"[-+]?{_NUMBER}", "*", _stem(path)).lower(), suffix(path)].append(path)
    found = list(series.values())
    if len(found) > 1:
        found = [paths for paths in found if is_data(paths[0]) or is_data(paths[-1])] or found[:1]
    recordings = [paths for paths in found if len(paths) > 1] or found
    if len(recordings) > 1:
        raise _several(folder, files, max(recordings, key=len), [paths[0] for paths in recordings])
    strays = [
        path.name for paths in series.values() if paths is not recordings[0] for path in paths
    ]
    if strays:
        _log.warning("%s: leaving out %s, named unlike the frames.", folder, listing(strays, 5))
    return recordings[0]


def in_order(folder: Path, files: list[Path]) -> tuple[list[Path], np.ndarray]:
    """The sorted files, and the number in each name that counts frames: 7 in "run2_007.txt"."""
    # The dash is a minus in "t=-1" and "t_-1", and in "a-1" beside "a0" and "a1".
    # It is a separator in "a-1", "a-2", "a-3", where every name has it.
    is_mixed = len({len(re.findall(r"(?<!\d[eE])-\d", _stem(path))) for path in files}) > 1
    signed = f"-?{_NUMBER}" if is_mixed else rf"(?:(?<![^=_\s])-)?{_NUMBER}"
    # The dot is a decimal point in "t=1.25", but a separator in "run1.12". So try both ways, and
    # take the one that gives more even steps.
    has_minus = any("-" in number for number in re.findall(signed, _stem(files[0])))
    numbers = [signed] if is_mixed or has_minus else [signed, r"\d+"]
    if not (readings := [found for number in numbers if (found := _sorted(files, number))]):
        raise _several(folder, files, files, [files[0], files[-1]])
    return min(readings, key=lambda reading: np.abs(times.jumps(reading[1]) - 1).sum().round(6))


def check_direction(folder: Path, files: list[Path]) -> None:
    """Stops if the names may also be negative times, which would reverse their order."""
    found = [_AFTER_TIME.search(_stem(path)) for path in files]
    numbers = {re.findall(_NUMBER, each.string[each.end() :])[0] for each in found if each}
    if all(found) and len(numbers) > 1:
        raise UserError(
            f"In {folder}, the dash in {files[0].name} may be a minus or a separator, and the "
            f"files record no times. Add `scale='t=-1'` if the times are negative and "
            f"{files[-1].name} comes first, or `scale='t=1'` if {files[0].name} comes first."
        )


def _sorted(files: list[Path], number: str) -> tuple[list[Path], np.ndarray] | None:
    """Like `in_order`, with a pattern for a number. None if one number falls as another rises."""
    found = [[float(n) for n in re.findall(number, _stem(path))] for path in files]
    if len(set(map(len, found))) > 1:
        return None
    order = sorted(range(len(files)), key=found.__getitem__)
    steps = np.diff(numbers := np.array(found)[order], axis=0)
    if (steps < 0).any() or not steps.any(axis=1).all():
        return None
    return [files[i] for i in order], numbers[:, (steps > 0).sum(axis=0).argmax()]


def with_gaps(
    folder: Path, files: list[Path], counter: np.ndarray, is_timed: bool, dt: float | None
) -> list[Path | None]:
    """The files, with None for each number that is skipped.

    Uneven numbers only order the frames, if these have their own times or the user gave the step.
    """
    if (numbers := times.frame_numbers(counter)) is None:
        gap = times.longest_gap(counter)
        if is_timed or (dt and gap is None):
            return list(files)
        i = int(np.abs(times.jumps(counter) - 1).argmax()) if gap is None else gap
        advice = (
            "If the frames are uneven in time too, import each even stretch by itself. If they are "
            "even, give the step as `dt`."
        )
        raise UserError(
            f"In {folder}, the numbering is uneven between {files[i].name} and "
            f"{files[i + 1].name}. {advice if gap is None else times.GAP_ADVICE}"
        )
    if missing := numbers[-1] + 1 - len(files):
        gaps = np.flatnonzero(np.diff(numbers) > 1)
        where = listing((f"{files[i].name} and {files[i + 1].name}" for i in gaps), 5)
        _log.warning(
            f"{folder}: the numbering has a gap between {where}. The {missing} missing frame(s) "
            "are stored as invalid, so the others keep their times."
        )
    by_number = dict(zip(numbers.tolist(), files, strict=True))
    return [by_number.get(number) for number in range(numbers[-1] + 1)]


def _several(folder: Path, files: list[Path], alike: list[Path], examples: list[Path]) -> UserError:
    """The error for a folder with several recordings. It suggests a pattern for one of them.

    For a1_01.txt, a1_02.txt and a2_01.txt, the last number counts frames, so it suggests a1*.txt.
    """
    stem, end, chosen = _stem(alike[0]), alike[0].name[len(_stem(alike[0])) :], alike[:1]
    patterns = [glob.escape(alike[0].name)]
    for number in reversed([*re.finditer(r"\d+", stem), *re.finditer(_NUMBER, stem)]):
        before, after = glob.escape(stem[: number.start()]), glob.escape(stem[number.end() :])
        wide, exact = f"{before.rstrip('_-. ')}*{end}", f"{before}*{after}{end}"
        matches = [path for path in alike if path.match(exact)]
        if len(matches) > 1 and (_sorted(matches, _NUMBER) or _sorted(matches, r"\d+")):
            chosen, patterns = matches, [wide, exact, f"{before}*[0-9]{after}{end}"]
            patterns += [f"{before}[0-9]*{after}{end}"]
            break
    fitting = (p for p in patterns if [path for path in files if path.match(p)] == chosen)
    return UserError(
        f"{folder} holds more than one recording, with files such as "
        f"{listing((path.name for path in examples), 4)}. Pick one, as in "
        f"`pattern='{next(fitting, patterns[-1])}'`; in a store, each needs its own `name`. If "
        "each file is a whole trajectory, give the files themselves."
    )
