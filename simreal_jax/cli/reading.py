"""The flags that say how to read PIV and CFD files, which `import` and `predict` share."""

import argparse
import contextlib
import dataclasses
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simreal_jax.cli.arguments import assignments, grid, names, number, positive
from simreal_jax.config.specs import DOMAINS
from simreal_jax.errors import UserError

if TYPE_CHECKING:
    from simreal_jax.data.recording import Recording


def add_reading_arguments(parser: argparse.ArgumentParser, receiver: str) -> None:
    """Adds them in two groups. The parser also needs a --store, for --grid sim and --grid exp."""
    add = parser.add_argument_group("what the files hold").add_argument
    many: dict[str, Any] = {"action": "extend", "default": []}
    add("--pattern", default="*", metavar="GLOB", help="which files of a folder are its frames")
    add(
        "--fields",
        type=names,
        metavar="u=Vx,p",
        help="the variables to take, and their names",
        **many,
    )
    add("--columns", type=names, default=[], metavar="x,y,u,v", help="name every column")
    add("--axes", type=_axes, default="", metavar="yxt", help="the arrays' axes; default: tyx")
    add("--invalid", type=names, metavar="flag=0", help="a test that marks a point invalid", **many)
    add("--dt", type=number, help="the time between the files' frames")
    add("--parameter", type=assignments, metavar="Re=100", help="a flow parameter", **many)

    add = parser.add_argument_group(f"what the {receiver} gets").add_argument
    add("--scale", type=_scale, metavar="u=F,x=F", help="factors; a lone F scales u, v, w", **many)
    add("--stride", type=positive, default=1, metavar="K", help="keep every K-th point in space")
    add("--time-stride", type=positive, default=1, metavar="K", help="keep every K-th frame")
    add("--grid", type=str.lower, metavar="HxW|sim|exp", help="resample onto this grid")
    add("--view", type=_view, default=(), metavar="X0,X1,Y0,Y1", help="the extent of --grid HxW")


def _axes(text: str) -> str:
    axes = re.sub(r"[\s,]", "", text.lower().replace("time", "t"))
    if text and sorted(axes.replace("t", "", 1).replace("c", "", 1)) not in (["x", "y"], ["n"]):
        raise argparse.ArgumentTypeError(f"expected t, y, x and perhaps c in order, not {text!r}")
    return axes


def _scale(text: str) -> list[tuple[str, float]]:
    return assignments(text) if "=" in text else [("velocity", number(text))]


def _view(text: str) -> list[float]:
    view = [number(value) for value in names(text)]
    if len(view) != 4 or view[0] >= view[1] or view[2] >= view[3]:
        raise argparse.ArgumentTypeError(f"expected rising X0,X1 then Y0,Y1, not {text!r}")
    return view


def recordings(paths: Iterable[Path], args: argparse.Namespace) -> Iterator["Recording"]:
    """Each path as the flags describe it, open until the next is asked for; before --stride."""
    from simreal_jax.data.sources.files.frames import Options
    from simreal_jax.data.sources.files.reading import open_recording

    if args.dt is not None and args.dt <= 0:
        raise UserError(f"--dt is {args.dt:g}. Give the time between frames, above zero.")
    flags = {field.name: getattr(args, field.name) for field in dataclasses.fields(Options)}
    options = Options(**{**flags, "scale": dict(args.scale), "grid": _grid(args)})
    for path in paths:
        with open_recording(path, options) as recording:
            parameters = {**recording.parameters, **dict(args.parameter)}
            yield dataclasses.replace(recording, parameters=parameters)


def _grid(args: argparse.Namespace) -> Any:
    """(H, W), or the y and x of a domain of the store, or None."""
    import numpy as np

    from simreal_jax.data.recording import check_grid
    from simreal_jax.data.store import open_store

    with contextlib.suppress(argparse.ArgumentTypeError):
        check_grid("--grid", *(size := grid(args.grid or "")))
        return size
    if args.view or args.grid not in (None, *DOMAINS):
        raise UserError("Give --grid as sim, exp, or HxW such as 64x128. --view goes with HxW.")
    if not args.grid:
        return None
    if not args.store:
        raise UserError(f"--grid {args.grid} is the grid of a store. Say which with --store DIR.")
    store = open_store(args.store)
    info = next((store.info(args.grid, name) for name in store.names(args.grid)), None)
    if not (info and info.x and info.y):
        raise UserError(
            f"{store.path} has no {args.grid} trajectory with coordinates. Import one first, or "
            "give --grid HxW and --view."
        )
    return np.array(info.y), np.array(info.x)
