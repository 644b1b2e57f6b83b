"""PIVlab's exports: their true units, and the statistics that it appends as if they were frames."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float

from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files.frames import Frame, Series, usual
from simreal_jax.sources.files.programs import program_of
from simreal_jax.sources.files.times import arranged
from simreal_jax.sources.files.velocity import velocity_vector

Vectors = Float[np.ndarray, "2 points"]

_FACTOR = r"factor\s+{}\W+px[^:]*:\W*?([-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"
_STATISTIC = re.compile(rb"filenames:\W*(MEAN|STDEV|SUM|TKE)\W+of\W+frames", re.IGNORECASE)
_MOST_STATISTICS = 8  # at the end of a recording that does not name them
_SAMPLE = 32  # frames that tell whether it is worth reading all the others

_log = logging.getLogger(__name__)


def units(header: str) -> tuple[str, str] | None:
    """The units of length and speed, by the header's conversion factors. Its labels may be wrong.

    Without a calibration both factors are 1, and without a time between the images they are equal.
    """
    xy, uv = (re.search(_FACTOR.format(name), header, re.IGNORECASE) for name in ("xy", "uv"))
    if not (xy and uv):
        return None
    length, speed = (abs(float(found[1].replace(",", "."))) for found in (xy, uv))
    if length == speed == 1:
        return "px", "px/frame"
    return "m", "m/frame" if length == speed else "m/s"


def without_named_statistics(folder: Path, files: list[Path]) -> list[Path]:
    """Leaves out the files that PIVlab labels as statistics, such as "MEAN of frames".

    If all the files are statistics, the means are kept, because they may be phase averages.
    """

    def statistic(path: Path) -> str:
        with path.open("rb") as file:
            return found[1].decode().upper() if (found := _STATISTIC.search(file.read(512))) else ""

    kinds = {path: statistic(path) for path in files}
    wanted = "MEAN" if all(kinds.values()) else ""
    left = {path: kind for path, kind in kinds.items() if kind != wanted}
    names = listing((f"{path.name} ({kind})" for path, kind in left.items()), 5)
    if len(left) == len(files):
        raise UserError(f"{names}: PIVlab's statistics are not a velocity. Export its frames.")
    if left:
        _log.warning(f"{folder}: leaving out PIVlab's statistics, {names}.")
    return [path for path in files if path not in left]


def without_unnamed_statistics(origin: str, series: Series, first: Frame) -> Series:
    """Leaves out the last frames if they are statistics of all the earlier ones."""
    program = program_of(first)
    if not program or program.name != "PIVlab" or units(first.header) or series.count < 4:
        return series
    gap = np.full_like(_vectors(first), np.nan)

    def read(numbers: range) -> Iterator[Vectors]:
        for frame in series.read(numbers):
            vectors = _vectors(frame) if frame else gap
            yield vectors if vectors.shape == gap.shape else gap

    head = max(3, series.count - _MOST_STATISTICS)
    tail = list(read(range(head, series.count)))
    if head > _SAMPLE:
        sample = sum(map(_moments, read(range(0, head, head // _SAMPLE))))
        if not _is_statistic(tail[-1], np.asarray(sample), 0.5):
            return series
    moments = np.asarray(sum(map(_moments, read(range(head)))))
    for i, vectors in enumerate(tail):
        rest = [each for each in tail[i:] if each is not gap]
        if rest and all(_is_statistic(each, moments, 0.02) for each in rest):
            _log.warning(
                f"{origin}: leaving out the last {len(tail) - i} frame(s), which are PIVlab's "
                "statistics of the others."
            )
            return arranged(series, range(head + i))
        moments = moments + _moments(vectors)
    return series


def _vectors(frame: Frame) -> Vectors:
    keys = velocity_vector(frame.variables) | {usual(key): key for key in frame.variables}
    return np.array([np.ravel(frame.variables[keys[n]]) for n in "uv" if n in keys], float)


def _moments(vectors: Vectors) -> Float[np.ndarray, "3 2 points"]:
    """One frame's terms of the count, the sum and the sum of squares."""
    values = np.nan_to_num(vectors)
    return np.stack([np.isfinite(vectors), values, values**2])


def _is_statistic(vectors: Vectors, moments: np.ndarray, tolerance: float) -> bool:
    """Whether the vectors are the mean, the sum, the deviation or a multiple of the variance."""
    kept = np.isfinite(vectors) & (moments[0] > 2)
    kept &= moments[2] * moments[0] > (1 + 1e-9) * moments[1] ** 2  # the flow is not steady there
    if not kept.any():
        return False
    values, (count, total, squares) = vectors[kept], moments[:, kept]
    variance = (squares - total**2 / count) / (count - 1)
    mean, deviation = total / count, np.sqrt(variance)

    def multiple_of(statistic: np.ndarray) -> float:
        return float(np.median(np.abs(values)) / (np.median(np.abs(statistic)) or 1))

    frames, energy = multiple_of(mean), multiple_of(variance) * variance
    errors = [(values - mean) / deviation, np.abs(values) / deviation - 1]
    errors += [(values / frames - mean) / deviation] if frames > 2.5 else []
    errors += [np.abs(values) / energy - 1] if energy.all() else []
    return any(np.quantile(np.abs(error), 0.75) < tolerance for error in errors)
