"""Deciding whether frames are evenly spaced in time, although their times may be rounded."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int
from tqdm import tqdm

from simreal_jax.errors import UserError
from simreal_jax.sources.files.frames import Frame, Options, Series

Times = Float[np.ndarray, " frames"]

_JITTER = 0.03  # how far a clock may place a frame from its time, as a share of the step
_ADVICE = (
    "Frames must be evenly spaced and in order, so import each even stretch by itself. If only "
    "the recorded times are wrong, give the true step as `dt`."
)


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


def time_step(origin: str, times: np.ndarray) -> float | None:
    """The spacing of frames at these times, which must be even."""
    times = np.asarray(times, float)
    if (i := uneven_step(times, np.arange(len(times)))) is not None:
        raise UserError(
            f"In {origin}, t goes from {times[i]:g} to {times[i + 1]:g} after frame {i}, and the "
            f"usual step is {np.median(np.diff(times)):g}. {_ADVICE}"
        )
    return float(np.diff(times).mean()) if len(times) > 1 else None


def timed_series(
    origin: str, times: Sequence[float | None], frame: Callable[[int], Frame], options: Options
) -> Series:
    """Frames whose times, if they have any, are known before they are read."""
    is_timed = None not in times and len(set(times)) > 1
    order = sorted(range(len(times)), key=lambda i: times[i] or 0 if is_timed else i)
    dt = None
    if is_timed and not options.dt:
        dt = time_step(origin, np.array([times[i] for i in order]))

    def read(numbers: range) -> Iterator[Frame]:
        return (frame(order[number]) for number in _progress(numbers))

    return Series(len(times), read, dt, times[order[0]] or 0 if is_timed else 0)


def checked_series(count: int, frame: Callable[[int], Frame | None], options: Options) -> Series:
    """Frames that may each record a time. The first and last give the step; all are checked."""
    first = frame(0)
    seen: dict[int, tuple[float, str]] = {}

    def noted(number: int) -> Frame | None:
        if found := frame(number) if number else first:
            seen[number] = np.nan if found.time is None else found.time, found.origin
        return found

    def check() -> None:
        tried = set(seen)
        while True:
            numbers = np.array(sorted(seen))
            times = np.array([seen[number][0] for number in numbers])
            if (i := uneven_step(times, numbers)) is None:
                return
            between = [n for n in range(numbers[i], numbers[i + 1]) if n not in tried]
            if not between:
                break
            tried.add(middle := between[len(between) // 2])  # bisects, to name the right file
            noted(middle)
        (before, earlier), (after, later) = seen[numbers[i]], seen[numbers[i + 1]]
        raise UserError(
            f"{later} is at t = {after:g} and follows {earlier} at t = {before:g}, but the usual "
            f"step is {np.nanmedian(np.diff(times) / np.diff(numbers)):g}. {_ADVICE}"
        )

    assert first is not None, "a series starts with a frame that exists"
    t0, dt = first.time, None
    if t0 is not None and not options.dt:
        noted(0)
        if (last := noted(count - 1)) and last.time not in (t0, None):  # or there is no clock
            dt = (seen[count - 1][0] - t0) / (count - 1)

    def read(numbers: range) -> Iterator[Frame | None]:
        for number in _progress(numbers):
            found = noted(number)
            if dt is not None and number == numbers[-1]:
                check()
            yield found

    return Series(count, read, dt, t0 if t0 and dt else 0)


def _progress(numbers: range) -> Iterator[int]:
    return iter(tqdm(numbers, "Reading", unit="frame", leave=False, delay=2, disable=None))
