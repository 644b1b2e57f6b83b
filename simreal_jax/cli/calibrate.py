"""Copy a store, with its simulation rescaled and resampled to match its experiment."""

import argparse
from typing import TYPE_CHECKING

from simreal_jax.cli.arguments import names, number, positive
from simreal_jax.config.presets import SIZES
from simreal_jax.config.specs import DataSpec
from simreal_jax.errors import UserError, local_path

if TYPE_CHECKING:
    from simreal_jax.data.calibration import Calibration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """For `simreal calibrate`."""
    parser.description = f"{__doc__} What is not given is estimated from the training frames."
    add = parser.add_argument
    add("store", metavar="STORE")
    add("--out", required=True, metavar="DIR", help="the new store")
    add("--scale", type=number, help="the experiment's velocities over the simulation's")
    add("--clock", type=number, help="simulation frames in one frame of the experiment")
    add(
        "--frames", type=positive, metavar="T", help="for the split; default: the scenario's, or 10"
    )
    add("--val", type=names, default=[], metavar="A,B", help="as you will set data.val")
    add("--test", type=names, default=[], metavar="A,B", help="as you will set data.test")
    parser.set_defaults(command=_calibrate)


def _calibrate(args: argparse.Namespace) -> None:
    from simreal_jax.data.calibration import calibrate
    from simreal_jax.data.rescaling import write_rescaled
    from simreal_jax.data.store import open_store
    from simreal_jax.sources.datasets import open_dataset

    store, scale, clock = open_store(local_path(args.store)), args.scale, args.clock
    if len(store.domains) < 2:
        raise UserError(f"{store.path} needs both domains. Add the other with `simreal import`.")
    if (scale is not None and scale <= 0) or (clock is not None and not 0.01 <= clock <= 100):
        raise UserError("Give a --scale above zero, and a --clock from 0.01 to 100.")
    if scale is None or clock is None:
        frames = args.frames or store.benchmark.get("frames") or SIZES["nano"]["data.frames"]
        spec = DataSpec(str(store.path), frames, val=tuple(args.val), test=tuple(args.test))
        found = calibrate(open_dataset(spec))
        print(describe(found))
        if clock is None and found.is_doubtful:
            raise UserError("The clock cannot be trusted. Give --clock, or --clock 1 to keep it.")
        scale, clock = scale or found.scale, clock or found.clock
    write_rescaled(store, local_path(args.out), scale, clock)
    print(f"{args.out}: velocities × {scale:.4g}, pressure × {scale**2:.4g}, clock {clock:.4g}")


def describe(found: "Calibration") -> str:
    """The estimates, and how far the clock can be trusted."""
    doubt = ", so the flows differ too much for it to be trusted" * found.is_doubtful
    return (
        f"velocity scale {found.scale:.3f}: the experiment's RMS over the simulation's\n"
        f"clock ratio {found.clock:.3f}: simulation frames in one of the experiment; misfit "
        f"{found.misfit:.0%}{doubt}"
    )
