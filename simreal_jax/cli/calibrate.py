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
    parser.description = f"{__doc__} By default, --scale and --clock are estimated from the data."
    add = parser.add_argument
    add("store", metavar="STORE")
    add("--out", required=True, metavar="DIR", help="the new store")
    add("--scale", type=number, help="the ratio of experiment to simulation velocities")
    add("--clock", type=number, help="the number of simulation frames per experiment frame")
    add("--frames", type=positive, metavar="T", help="input frames; default: the scenario's, or 10")
    add("--val", type=names, default=[], metavar="A,B", help="the data.val you will train with")
    add("--test", type=names, default=[], metavar="A,B", help="the data.test you will train with")


def execute(args: argparse.Namespace) -> None:
    from simreal_jax.data.calibration import calibrate
    from simreal_jax.data.corrections import corrections_of, described
    from simreal_jax.data.dataset import split_store
    from simreal_jax.data.rescaling import check_destination, write_rescaled
    from simreal_jax.data.store import open_store
    from simreal_jax.piv.refusals import mixed_time_steps

    store, scale, clock = open_store(local_path(args.store)), args.scale, args.clock
    if len(store.domains) < 2:
        raise UserError(f"{store.path} needs both domains. Add the other with `simreal import`.")
    if (scale is not None and scale <= 0) or (clock is not None and not 0.01 <= clock <= 100):
        raise UserError("Give a --scale above zero, and a --clock from 0.01 to 100.")
    check_destination(local_path(args.out))
    infos = {d: [store.info(d, name) for name in store.names(d)] for d in store.domains}
    for domain, each in infos.items():  # one clock ratio cannot serve several time steps
        if mixed := mixed_time_steps(domain, each):
            raise UserError(mixed)
    store = store.corrected(corrections_of(store, infos["exp"][0].units))
    for line in described(store.corrections):
        print(line)
    if scale is None or clock is None:
        frames = args.frames or store.benchmark.get("frames") or SIZES["nano"]["data.frames"]
        spec = DataSpec(str(store.path), frames, val=tuple(args.val), test=tuple(args.test))
        found = calibrate(split_store(store, spec))
        print(describe(found))
        if clock is None and found.is_doubtful:
            raise UserError(
                "The clock ratio is unreliable. Give --clock, or --clock 1 for no change."
            )
        scale, clock = scale or found.scale, clock or found.clock
    write_rescaled(store, local_path(args.out), scale, clock)
    print(f"{args.out}: velocities × {scale:.4g}, pressure × {scale**2:.4g}, clock {clock:.4g}")
    new = open_store(local_path(args.out)).info("sim", infos["sim"][0].name)
    if new.x and new.x != infos["sim"][0].x:
        extent = f"{min(new.x):.4g} to {max(new.x):.4g} {new.units.get('x', '')}".strip()
        print(f"The lengths follow the speed and the clock: x now runs from {extent}.")


def describe(found: "Calibration") -> str:
    """The estimated scale and clock ratio as text, with a warning if the ratio is unreliable."""
    doubt = ", so the flows differ too much to trust this ratio" if found.is_doubtful else ""
    return (
        f"{found.region}\n"
        f"velocity scale {found.scale:.3f}: the experiment's RMS divided by the simulation's\n"
        f"clock ratio {found.clock:.3f}: simulation frames per experiment frame; misfit "
        f"{found.misfit:.0%}{doubt}"
    )
