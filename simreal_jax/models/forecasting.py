"""From a recording, as the readers give it, to a forecast with coordinates."""

import itertools
import logging
from collections.abc import Sequence

import numpy as np

from simreal_jax.data.forecast_file import Frames
from simreal_jax.data.recording import Recording
from simreal_jax.errors import UserError, listing
from simreal_jax.models.predictor import Predictor

_FAR = 10  # standard deviations of the training data

_log = logging.getLogger(__name__)


def forecast_recording(
    model: Predictor,
    recording: Recording,
    start: int | None,
    frames: int | None,
    stride: int,
    infer: Sequence[str] = (),
) -> Frames:
    """Forecasts from the window that begins at frame `start`, or else from the last.

    Where the recording has no coordinates or time step, its points and frames are counted.
    """
    length, height, width = recording.shape
    if (last := length - model.frames) < 0:
        raise UserError(
            f"The model takes {model.frames} frames, and {recording.name!r} has {length}. Give "
            "more; a folder of files is read as one frame from each."
        )
    if not 0 <= (start := last if start is None else start) <= last:
        raise UserError(
            f"--start is {start}. {recording.name!r} has {length} frames and the model takes "
            f"{model.frames}, so give 0 to {last}."
        )
    if missing := [name for name in model.parameters if name not in recording.parameters]:
        raise UserError(f"The model needs {listing(missing)}. Add --parameter {missing[0]}=VALUE.")
    fields = model(_window(model, recording, start, stride), recording.parameters, frames, infer)
    numbers = start + model.frames + np.arange(frames or model.frames, dtype=float)
    t = recording.t0 + recording.dt * numbers if recording.dt else numbers
    y, x = (
        np.asarray(range(size) if axis is None else axis, float)[::stride]
        for axis, size in ((recording.y, height), (recording.x, width))
    )
    return Frames(fields, {"t": t, "y": y, "x": x}, recording.parameters)


def _window(
    model: Predictor, recording: Recording, start: int, stride: int
) -> dict[str, np.ndarray]:
    """The model's input, {field: (T, H, W)}."""
    if not (names := [name for name in model.fields if name in recording.fields]):
        raise UserError(
            f"The model takes {listing(model.fields)}, and {recording.name!r} has "
            f"{listing(recording.fields)}. Name them with --fields {model.fields[0]}=NAME."
        )
    if unused := [name for name in recording.fields if name not in names]:
        _log.warning("Leaving out %s, which the model was not trained on.", listing(unused))
    kept = list(itertools.islice(recording.frames, start, start + model.frames))
    window = {n: np.array([frame[n][::stride, ::stride] for frame in kept]) for n in names}
    for scale in (s for s in model.forecaster.statistics.fields if s.name in window):
        if not (values := window[scale.name][np.isfinite(window[scale.name])]).size:
            raise UserError(
                f"{scale.name} has no valid value in frames {start} to {start + model.frames - 1}. "
                "Choose others with --start, or check --invalid and --view."
            )
        if np.median(np.abs(values - scale.mean)) > _FAR * scale.std:
            _log.warning(
                "%s is about %.3g, and was %.3g ± %.3g in training. If its unit differs, convert "
                "it with --scale.",
                *(scale.name, np.median(values), scale.mean, scale.std),
            )
    return window
