"""Putting frames in the order of their times, which may be rounded and may skip frames."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int

from simreal_jax.data.units import factor
from simreal_jax.errors import UserError
from simreal_jax.sources.files.frames import Frame, Options, Series

Times = Float[np.ndarray, " frames"]

_JITTER = 0.03  # how far a clock may place a frame from its time, as a share of the step
_ADVICE = (
    "Frames must be evenly spaced and in order, so import each even stretch by itself. If only "
    "the recorded times are wrong, give the true step as `dt`."
)
GAP_ADVICE = (
    "Frames are missing there, and `dt` does not close a gap. Import each even stretch by itself; "
    "`pattern` picks some of a folder's files. If no frame is missing, correct the times or the "
    "numbers in the files' names."
)

_log = logging.getLogger(__name__)


def uneven_step(times: Times, numbers: Int[np.ndarray, " frames"]) -> int | None:
    """The index of the worst step between the frames with these numbers, or None if all is even."""
    if len(times) < 2:
        return None
    if not np.isfinite(times).all():
        return max(int(np.isfinite(times).argmin()) - 1, 0)
    steps = np.diff(times) / np.diff(numbers)
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    mean = (times[-1] - times[0]) / (numbers[-1] - numbers[0])
    drift = np.abs(times - times[0] - mean * (numbers - numbers[0])).max()
    # Rounding moves a time by less than its last digit, and gives only two sizes of step. A step
    # that is half as long again is a gap, unless both sizes are common, as 2 and 3 ms at 400 Hz.
    digit, jitter = 1.001 * _last_digit(times), _JITTER * mean
    is_even = drift <= max(digit, jitter) and np.ptp(steps) <= max(digit, 2 * jitter)
    alternates = min((steps > mean).sum(), (steps < mean).sum()) >= max(3, len(steps) / 5)
    if is_even and np.ptp(steps) < (0.501 if alternates else 0.499) * steps.min():
        return None
    return int((np.abs(steps - usual) * np.diff(numbers)).argmax())


def _last_digit(times: Times) -> float:
    """The precision with which the times were written."""
    largest = np.abs(times).max() or 1.0
    is_single = (times.astype(np.float32) == times).all()
    noise = 2 * float(np.spacing(np.float32(largest) if is_single else largest))
    top = np.floor(np.log10(largest))
    for digit in 10.0 ** np.arange(top, top - 12, -1):
        if (np.abs(times - digit * np.round(times / digit)) <= noise).all():
            break
    # With six significant digits, as C and OpenFOAM print, large times have fewer decimals.
    has_six = digit < 10 ** (top - 5) and all(float(f"{t:.6g}") == t for t in times)
    return max(10 ** (top - 5) if has_six else digit, noise)


def jumps(times: Times) -> Times:
    """Each step divided by the usual step: 0, 2, 4, 8 gives 1, 1, 2.

    The usual step is the median. If there are two in the middle, it is the shorter.
    """
    steps = np.diff(times)
    rises = np.sort(steps[steps > 0])
    return steps / rises[(len(rises) - 1) // 2] if len(rises) else np.ones_like(steps)


def frame_numbers(times: Times) -> Int[np.ndarray, " frames"] | None:
    """Each frame's number, where 0, 1, 3 shows that frame 2 is missing.

    None if the times are uneven even so, or if more frames would be missing than present.
    """
    if not np.isfinite(times).all():
        return None
    numbers = np.cumsum([0, *np.maximum(jumps(times).round(), 1)])
    is_even = numbers[-1] < 2 * len(times) and uneven_step(times, numbers) is None
    return numbers.astype(int) if is_even else None


def longest_gap(times: Times) -> int | None:
    """The index of the longest step, if it skips frames of an otherwise regular clock or counter.

    1, 2, 3, 50 skips frames, and so does 1, 2, 9, 13. The counter of a solver that adapts its own
    step, such as 0, 137, 204, 420, does not.
    """
    steps = np.nan_to_num(np.diff(times))
    if not (rises := steps[steps > 0]).size:
        return None
    multiples, usual = rises / rises.min(), jumps(np.cumsum([0, *rises]))
    skips = multiples.max() > 1.5 and np.abs(multiples - multiples.round()).max() < _JITTER
    skips |= usual.max() > 1.5 and np.mean(np.abs(usual - 1) < 0.2) > 0.5
    return int(steps.argmax()) if skips else None


def _is_rounded(times: Times, numbers: Int[np.ndarray, " frames"], dt: float | None) -> bool:
    """Whether the times are multiples of `dt`, rounded: 0, 1, 3, 4, 5 ms for steps of 1.25 ms."""
    if not dt or not np.isfinite(times).all():
        return False
    digits = times / (digit := _last_digit(times))
    steps = (dt * factor("s", unit) / digit for unit in ("s", "ms", "us"))
    return any(
        abs(step - round(step)) > 1e-3 and np.ptp(digits - step * numbers) < 1.001 for step in steps
    )


def at_times(origin: str, series: Series, times: Times, options: Options) -> Series:
    """The series in the order of its times. They must be even, unless the user gave the step."""
    order = np.argsort(times, kind="stable")
    is_even = uneven_step(times[order], np.arange(len(times))) is None
    if (np.diff(order) < 0).any() and (is_even or (np.diff(times) < 0).all()):
        _log.info(f"{origin}: the frames are put in the order of their recorded times.")
        series, times = arranged(series, order.tolist()), times[order]
    if (i := uneven_step(times, np.arange(len(times)))) is None:
        dt = float(np.diff(times).mean()) if len(times) > 1 else None
        return dataclasses.replace(series, dt=dt, t0=float(times[0]))
    if not options.dt:
        raise _uneven(origin, times, i, _ADVICE)
    gap = longest_gap(times)
    if gap is None or _is_rounded(times, np.arange(len(times)), options.dt):
        return dataclasses.replace(series, dt=None)
    if (numbers := frame_numbers(times)) is None:
        raise _uneven(origin, times, gap, GAP_ADVICE)
    _log.warning(
        f"{origin}: t jumps from {times[gap]:g} to {times[gap + 1]:g}. The "
        f"{numbers[-1] + 1 - len(times)} missing frame(s) are stored as invalid, so the others "
        "keep their times."
    )
    sources = dict(zip(numbers.tolist(), range(len(times)), strict=True))
    series = arranged(series, [sources.get(number) for number in range(numbers[-1] + 1)])
    return dataclasses.replace(series, dt=float(np.ptp(times) / numbers[-1]), t0=float(times[0]))


def _uneven(origin: str, times: Times, i: int, advice: str) -> UserError:
    return UserError(
        f"In {origin}, t goes from {times[i]:g} to {times[i + 1]:g} after frame {i}, and the "
        f"usual step is {np.median(np.diff(times)):g}. {advice}"
    )


def arranged(series: Series, sources: Sequence[int | None]) -> Series:
    """The frames of `series` that have these numbers. None stands for a missing frame."""

    def read(numbers: range) -> Iterator[Frame | None]:
        wanted = [sources[number] for number in numbers]
        # An array file is much quicker to read by ranges: 0, 2, 4, 9 is range(0, 6, 2), and then 9.
        runs: list[range] = []
        for source in (source for source in wanted if source is not None):
            if runs and (len(runs[-1]) == 1 or source == runs[-1].stop):
                step = source - runs[-1][-1]
                runs[-1] = range(runs[-1].start, source + step, step)
            else:
                runs.append(range(source, source + 1))
        frames = (frame for run in runs for frame in series.read(run))
        return (None if source is None else next(frames) for source in wanted)

    return dataclasses.replace(series, count=len(sources), read=read)


def rescaled(origin: str, series: Series, options: Options) -> Series:
    """Multiplies the recorded times by the `scale` of t. A negative one reverses the frames."""
    scale = options.scale.get("t", 1)
    if not scale or (abs(scale) != 1 and not series.dt):
        raise UserError(
            f"`scale` cannot multiply the times of {origin} by {scale:g}: that needs recorded "
            "times and a factor other than 0. Give the step as `dt`. `scale='t=-1'` reverses the "
            "frames."
        )
    t0 = series.t0
    if scale < 0:
        t0 += (series.dt or 0) * (series.count - 1)
        series = arranged(series, range(series.count)[::-1])
    dt = series.dt * abs(scale) if series.dt else series.dt
    return dataclasses.replace(series, dt=dt, t0=t0 * scale if t0 else 0)  # never −0


def timed_series(
    origin: str, times: Sequence[float | None], frame: Callable[[int], Frame], options: Options
) -> Series:
    """Frames whose times, if they have any, are known before they are read."""
    is_timed = None not in times and len(set(times)) > 1
    order = list(range(len(times)))
    if is_timed:
        order.sort(key=lambda i: times[i] or 0)

    def read(numbers: range) -> Iterator[Frame]:
        return (frame(order[number]) for number in numbers)

    series = Series(len(times), read)
    return at_times(origin, series, np.array(times, float)[order], options) if is_timed else series


def checked_series(count: int, frame: Callable[[int], Frame | None], options: Options) -> Series:
    """Frames that may each record a time. The first and last give the step; all are checked."""
    first = frame(0)
    seen: dict[int, tuple[float, str]] = {}

    def noted(number: int) -> Frame | None:
        """Reads a frame, and notes its time."""
        found = first if number == 0 else frame(number)
        if found:
            seen[number] = np.nan if found.time is None else found.time, found.origin
        return found

    def clock() -> tuple[Times, np.ndarray]:
        numbers = np.array(sorted(seen))
        return np.array([seen[number][0] for number in numbers]), numbers

    def check() -> None:
        tried = set(seen)
        while True:
            times, numbers = clock()
            if (i := uneven_step(times, numbers)) is None:
                return
            between = [n for n in range(numbers[i], numbers[i + 1]) if n not in tried]
            if not between:
                break
            tried.add(middle := between[len(between) // 2])  # bisects, to name the right file
            noted(middle)
        steps = np.diff(times) / np.diff(numbers)
        if options.dt:  # it replaces times that are uneven, but not times that skip frames
            gap = longest_gap(np.interp(np.arange(count), numbers, times))
            if gap is None or _is_rounded(times, numbers, options.dt):
                return
            i = int(np.searchsorted(numbers, gap, "right")) - 1
        (before, earlier), (after, later) = seen[numbers[i]], seen[numbers[i + 1]]
        raise UserError(
            f"{later} is at t = {after:g} and follows {earlier} at t = {before:g}, but the usual "
            f"step is {np.nanmedian(steps):g}. {GAP_ADVICE if options.dt else _ADVICE}"
        )

    assert first is not None, "a series starts with a frame that exists"
    t0, dt = first.time, None
    if t0 is not None:
        noted(0)
        if (last := noted(count - 1)) and last.time not in (t0, None):  # or there is no clock
            dt = (seen[count - 1][0] - t0) / (count - 1)
    has_clock = dt is not None
    if has_clock and options.dt:  # uneven times are then allowed, and have no step
        for number in {1, count // 3, 2 * count // 3}:
            noted(number)
        dt = dt if uneven_step(*clock()) is None else None

    def read(numbers: range) -> Iterator[Frame | None]:
        for number in numbers:
            found = noted(number)
            if has_clock and number == numbers[-1]:
                check()
            yield found

    return Series(count, read, dt, t0 if t0 and dt else 0)
