"""Forecast the frames that follow those in a PIV or CFD file, or in a folder of frames."""

import argparse
from pathlib import Path

from simreal_jax.cli.arguments import add_checkpoint_arguments, names, positive
from simreal_jax.cli.reading import add_reading_arguments, reading_options
from simreal_jax.errors import listing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """For `simreal predict`."""
    parser.description = f"{__doc__} Repeat the flags that such data was imported with."
    add = parser.add_argument
    add("run", metavar="RUN", help="a work directory, a checkpoint's folder, or an exported .npz")
    add("input", type=Path, metavar="INPUT", help="anything that `simreal import` reads")
    add("--out", required=True, metavar="FILE", help="ending in .npz, .nc or .h5")
    add(
        "--frames", type=positive, metavar="N", help="how many; default: as many as the model takes"
    )
    add(
        "--start",
        type=int,
        metavar="K",
        help="the first input frame, from 0; default: use the last",
    )
    add("--infer", type=names, default=[], metavar="p", help="also forecast fields not measured")
    add_checkpoint_arguments(parser)
    add("--store", metavar="DIR", help="the store that --grid sim or --grid exp refers to")
    add_reading_arguments(parser, "model")
    parser.set_defaults(command=_predict)


def _predict(args: argparse.Namespace) -> None:
    from simreal_jax.data.output import output_path
    from simreal_jax.inference import forecast_file
    from simreal_jax.inference.predictor import load

    inputs = [args.input, *filter(Path.is_file, [Path(args.run).expanduser()])]
    out = output_path(args.out, forecast_file.SUFFIXES, inputs)
    model = load(args.run, args.stage, args.step)
    options = {"start": args.start, "infer": args.infer, "stride": args.stride}
    forecast = model.predict(args.input, args.frames, **options, **reading_options(args))
    forecast_file.write_forecast(out, forecast)
    t, y, x = (forecast[axis].values for axis in "tyx")
    print(
        f"{args.out}: {listing(forecast)}; {len(t)} frame(s) of {len(y)}×{len(x)}, "
        f"t from {t[0]:g} to {t[-1]:g}"
    )
