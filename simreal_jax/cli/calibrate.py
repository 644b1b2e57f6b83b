"""Copy a store, with its simulation rescaled and resampled to match its experiment."""

import argparse
from typing import TYPE_CHECKING

from simreal_jax.cli.arguments import names, number, point, positive
from simreal_jax.config.presets import SIZES
from simreal_jax.config.specs import DataSpec
from simreal_jax.errors import UserError, local_path

if TYPE_CHECKING:
    from simreal_jax.data.store import Store
    from simreal_jax.inference.alignment import Alignment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{__doc__} By default, all scales are fitted as in `simreal compare`."
    add = parser.add_argument
    add("store", metavar="STORE")
    add("--out", required=True, metavar="DIR", help="the new store")
    add("--scale", type=number, help="the ratio of experiment to simulation velocities")
    add("--clock", type=number, help="the number of simulation frames per experiment frame")
    add("--length-scale", type=number, metavar="F", help="the same ratio for lengths")
    add("--origin", type=point, metavar="X,Y", help="the simulation's, in the experiment's x and y")
    add("--same-grid", action="store_true", help="put the simulation on the experiment's points")
    add("--frames", type=positive, metavar="T", help="input frames; default: the scenario's, or 10")
    add("--val", type=names, default=[], metavar="A,B", help="the data.val you will train with")
    add("--test", type=names, default=[], metavar="A,B", help="the data.test you will train with")


def execute(args: argparse.Namespace) -> None:
    from simreal_jax.data.corrections import corrections_of, described
    from simreal_jax.data.store import open_store
    from simreal_jax.inference.rescaling import check_destination, write_rescaled
    from simreal_jax.inference.store_records import check_pair

    store, scale, clock = open_store(local_path(args.store)), args.scale, args.clock
    check_pair(store)
    if (scale is not None and scale <= 0) or (clock is not None and not 0.01 <= clock <= 100):
        raise UserError("Give a --scale above zero, and a --clock from 0.01 to 100.")
    check_destination(out := local_path(args.out))
    store = store.corrected(corrections_of(store, store.info("exp", store.names("exp")[0]).units))
    for line in described(store.corrections):
        print(line)
    if found := _fitted(store, args):
        scale, clock = found.velocity, clock or found.clock
    if not clock:
        raise UserError("The clock ratio is unreliable. Give --clock, or --clock 1 for no change.")
    placement = found.placement if found and found.basis else None
    if args.same_grid and not placement:
        raise UserError(
            "--same-grid needs to know how the views lie. Give --length-scale and --origin."
        )
    write_rescaled(store, out, scale, clock, placement, args.same_grid)
    print(f"{args.out}: velocities × {scale:.4g}, pressure × {scale**2:.4g}, clock {clock:.4g}")
    old, new = (each.info("sim", store.names("sim")[0]) for each in (store, open_store(out)))
    if new.x and new.x != old.x:
        extent = f"{min(new.x):.4g} to {max(new.x):.4g} {new.units.get('x', '')}".strip()
        why = "" if placement else "The lengths follow the speed and the clock: "
        print(f"{why}x now runs from {extent}.")


def _fitted(store: "Store", args: argparse.Namespace) -> "Alignment | None":
    """With a given scale and clock, the store needs no training frames and no velocity."""
    from simreal_jax.data.dataset import split_store
    from simreal_jax.inference.alignment import Given
    from simreal_jax.inference.store_records import alignment_of

    given = Given(args.scale, args.length_scale, args.origin).check()
    frames = args.frames or store.benchmark.get("frames") or SIZES["nano"]["data.frames"]
    spec = DataSpec(str(store.path), frames, val=tuple(args.val), test=tuple(args.test))
    try:
        print(found := alignment_of(split_store(store, spec), given))
    except UserError:
        if args.scale and args.clock and not (args.length_scale or args.origin):
            return None
        raise
    return found
