"""Truth, forecasts and errors as pictures of the flow."""

from collections.abc import Sequence

import numpy as np

from simreal_jax.data.animation import Film, animated, colour_scale
from simreal_jax.data.flow_units import labelled
from simreal_jax.evaluation.flow_statistics import Plane, vorticity
from simreal_jax.report.comparison import DOMAIN_NAMES
from simreal_jax.report.drawing import Picture
from simreal_jax.report.flows import Fields, Flow
from simreal_jax.report.sheet import Row, sheet

_MOST_FRAMES = 40
_SCALES = "Each row has one colour scale, which clips extreme values. Invalid points are grey."


def field_figure(flow: Flow) -> Picture:
    """Maps of each field of a domain, and of its error, at the last frame of one forecast."""
    rows = [row for field in flow.info.fields for row in _snapshot(flow, field, field)]
    title = f"Truth, forecast and error: {DOMAIN_NAMES[flow.domain].lower()}"
    x, y = flow.x, flow.y
    extent = "".join(
        f", {name} {axis.min():.3g} to {axis.max():.3g} {flow.units.of(name)}".rstrip()
        for name, axis in (("x", x), ("y", y))
    )
    view = f"{len(y)}×{len(x)} points{extent if flow.info.x and flow.info.y else ''}"
    ahead = flow.truth.windows[flow.shared[0]].shape[1]
    frame = flow.starts[_window(flow)] + ahead - 1
    caption = f"Frame {frame} of {flow.info.name}, forecast {ahead} frames ahead; {view}. {_SCALES}"
    return Picture.of(sheet(rows)[0], f"fields-{flow.domain}", title, caption)


def vorticity_figure(flows: Sequence[Flow]) -> Picture:
    """Maps of the vorticity and of its error, in every domain."""
    rows = [row for flow in flows for row in _snapshot(flow, None, DOMAIN_NAMES[flow.domain])]
    caption = "∂v/∂x − ∂u/∂y by central differences, at the frames of the field maps above."
    if not all(flow.info.x and flow.info.y for flow in flows):
        caption += " Without coordinates, x and y count columns and rows."
    elif not all(flow.units.vorticity[1] for flow in flows):
        caption += " Without a unit, it is the numbers of u and v over the numbers of x and y."
    return Picture.of(sheet(rows)[0], "vorticity", "Vorticity", f"{caption} {_SCALES}")


def animation(flows: Sequence[Flow]) -> Picture:
    """An animation of the truth and of each model's rollout, over the held-out frames."""
    field = flows[0].components[-1]
    films = [
        [flow.truth.free[field], *(s.free[field] for s in flow.models.values())] for flow in flows
    ]
    rows = []
    for flow, film in zip(flows, films, strict=True):
        series = dict(zip(["Truth", *(model.label for model in flow.models)], film, strict=True))
        x, y = flow.x * flow.units.to_length("x"), flow.y * flow.units.to_length("y")
        rows.append(Film(labelled(DOMAIN_NAMES[flow.domain], flow.units.of(field)), series, x, y))
    length = min(_MOST_FRAMES, max(len(film[0]) for film in films))
    gif, width = animated(rows, [f"+{t + 1}" for t in range(length)])

    block = flows[0].truth.windows[field].shape[1]
    caption = f"The field {field}. The number in the corner is the lead time in frames."
    if length > block:
        caption += (
            f" After {block} frames each model is fed its own forecasts. It was not trained or "
            "scored at these lead times."
        )
    for flow, film in zip(flows, films, strict=True):
        if len(film[0]) < length:
            domain = DOMAIN_NAMES[flow.domain].lower()
            caption += f" The {domain} has only {len(film[0])} held-out frames."
    return Picture("animation", "The forecast in motion", caption, {"gif": gif}, width / 100)


def _window(flow: Flow) -> int:
    """The window to show: the first whose last frame has nearly the most valid points."""
    valid = np.isfinite(flow.truth.windows[flow.shared[0]][:, -1]).sum((1, 2))
    return int(np.argmax(valid >= 0.9 * valid.max()))


def _snapshot(flow: Flow, field: str | None, label: str) -> list[Row]:
    """A row of values and a row of errors of `field`, or of the vorticity if that is None."""
    moment, units = (_window(flow), -1), flow.units
    factor, unit = (1.0, units.of(field)) if field else units.vorticity

    def plane(fields: Fields) -> Plane | None:
        if field is None:
            x, y = flow.x * units.to_length("x"), flow.y * units.to_length("y")
            return factor * vorticity(fields["u"][moment], fields["v"][moment], x, y)
        return fields[field][moment] if field in fields else None

    truth = plane(flow.truth.windows)
    assert truth is not None
    *models, held = ((entry.label, plane(s.windows)) for entry, s in flow.forecasts.items())
    errors = [(f"{name} − truth", None if a is None else a - truth) for name, a in (held, *models)]
    # Persistence's error may be far larger, so it sets the scale only if no model has this field.
    sizes = [e for _, e in errors[1:] if e is not None] or [e for _, e in errors if e is not None]
    return [
        Row(
            labelled(label, unit, "\n"),
            flow,
            [("Truth", truth), *models],
            *colour_scale([truth], field is None),
        ),
        Row(
            labelled(f"{label}\nerror", unit), flow, errors, colour_scale(sizes, True)[0], "PuOr_r"
        ),
    ]
