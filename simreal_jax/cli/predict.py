"""Forecast the frames that follow those in a PIV or CFD file, or in a folder of frames."""

import argparse
from pathlib import Path

from simreal_jax.cli.arguments import add_checkpoint_arguments, names, number, positive
from simreal_jax.cli.flags import with_flags
from simreal_jax.cli.reading import add_reading_arguments, reading_options
from simreal_jax.config.specs import DOMAINS
from simreal_jax.errors import listing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{__doc__} Use the same flags as when you imported the training data."
    parser.description += " It also draws an animation beside FILE."
    add = parser.add_argument
    add("run", metavar="RUN", help="a work directory, a checkpoint's folder, or an exported .npz")
    add("input", type=Path, metavar="INPUT", help="anything that `simreal import` reads")
    add("--out", required=True, metavar="FILE", help="ending in .npz, .nc or .h5")
    add("--frames", type=positive, metavar="N", help="frames to forecast; default: data.frames")
    add("--start", type=int, metavar="K", help="first input frame, from 0; default: use the latest")
    add("--infer", type=names, default=[], metavar="p", help="also forecast fields not measured")
    add("--method", default="network", help="network, or a baseline: dmd, taylor or linear")
    add("--level", type=float, metavar="0.9", help="add bounds that hold this share of the values")
    add(
        "--members", type=positive, metavar="N", help="possible futures that keep the flow's energy"
    )
    add("--seed", type=int, default=0, help="chooses the members; default: 0")
    add("--domain", choices=DOMAINS, help="what the input is; default: the first that it is like")
    add("--fluid", metavar="water|air", help="gives the density, for a pressure in Pa")
    add("--density", type=number, metavar="RHO", help="in kg/m³; default: a kinematic pressure")
    add("--fill", action="store_true", help="also forecast points that were never measured")
    add("--force", action="store_true", help="accept an input unlike the training data")
    add_checkpoint_arguments(parser)
    add(
        "--store",
        metavar="DIR",
        help="the store for --grid sim or exp, and the run's own if it has moved",
    )
    add_reading_arguments(parser, "model")


def execute(args: argparse.Namespace) -> None:
    from simreal_jax.data.animation import is_animation
    from simreal_jax.data.output import output_path, path_beside, write_file
    from simreal_jax.inference import field_files, forecast_file
    from simreal_jax.inference.predictor import load
    from simreal_jax.parallel.compilation import cache_compilations

    cache_compilations()
    weights = Path(args.run).expanduser()
    inputs = [args.input, weights] if weights.is_file() else [args.input]
    out = output_path(args.out, field_files.SUFFIXES, inputs, forecast_file.is_forecast)
    field_files.check_writable(out)
    model = load(args.run, args.stage, args.step)
    keys = "start", "infer", "stride", "fill", "force", "method", "level", "domain", "members"
    options = {name: getattr(args, name) for name in (*keys, "seed", "fluid", "density")}
    forecast = model.prepared(args.input, args.frames, **options, **reading_options(args))
    start, outline = forecast.write(out), forecast.outline
    picture = path_beside(out, ".gif", is_animation)
    write_file(picture, forecast_file.animation(start))
    t, y, x = (outline[axis].values for axis in "tyx")
    members = f"{args.members} member(s) of " if args.members else ""
    print(
        f"{args.out}: {listing(outline)}; {members}{len(t)} frame(s) of {len(y)}×{len(x)}, "
        f"t from {t[0]:g} to {t[-1]:g}"
    )
    print(f"Animation: {Path(args.out).with_name(picture.name)}")
    print(with_flags(outline.attrs["horizon_note"]))
