"""Describe a run or a store. For a store, also draw the flow and check it as training does."""

import argparse
import itertools
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from simreal_jax.cli.arguments import positive
from simreal_jax.cli.flags import with_flags
from simreal_jax.cli.tables import aligned
from simreal_jax.config.presets import SIZES
from simreal_jax.config.specs import DataSpec
from simreal_jax.errors import UserError, listing, location

if TYPE_CHECKING:
    from simreal_jax.data.dataset import Dataset
    from simreal_jax.data.store import Trajectory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{__doc__} It reads the whole store, and verifies every checksum."
    add = parser.add_argument
    add("path", metavar="STORE|RUN")
    add("--frames", type=positive, metavar="T", help="input frames; default: the scenario's, or 10")
    add("--out", type=Path, metavar="FILE", help="the picture; default: NAME-inspect.png")


def execute(args: argparse.Namespace) -> None:
    from simreal_jax.data.zarr import is_group

    if not is_group(path := location(args.path)):  # a store needs no JAX, which is slow to import
        from simreal_jax.cli.run_summary import summarise
        from simreal_jax.runs.checkpoints import is_checkpoint
        from simreal_jax.runs.manifest import MANIFEST

        if (path / MANIFEST).exists() or is_checkpoint(path):
            print(summarise(path))
            return
    _inspect_store(args)


def _inspect_store(args: argparse.Namespace) -> None:
    from simreal_jax.data import dataset, picture
    from simreal_jax.data.corrections import corrections_of, described
    from simreal_jax.data.output import is_replaceable, output_path
    from simreal_jax.data.splits import Framing
    from simreal_jax.data.store import open_store
    from simreal_jax.piv import survey
    from simreal_jax.piv.problems import notes
    from simreal_jax.piv.refusals import empty_splits, refusals

    store = open_store(args.path)
    names = (f"{store.path.name}-inspect{f'-{n}' * (n > 1)}.png" for n in itertools.count(1))
    out = args.out or next(p for p in map(Path, names) if is_replaceable(p, picture.is_picture))
    try:
        path = output_path(out, (".png", ".pdf", ".svg"), [], picture.is_picture)
    except UserError:
        if args.out:
            raise
        path = None  # the current folder is in a store or a run
    if not store.domains:
        raise UserError(f"{store.path} is empty. Add trajectories with `simreal import`.")
    frames = args.frames or store.benchmark.get("frames") or SIZES["nano"]["data.frames"]
    store = store.corrected(corrections_of(store))
    found, windows, faults = survey.survey(store), {}, []
    print(f"{store.path}\n{store.description}" if store.description else store.path)
    for domain, trajectories in found.items():
        infos = [store.info(domain, name) for name in trajectories]
        print(f"\n{domain}: {_describe(infos)}")
        rows = [["field", "min", "max", "RMS", "invalid"]]
        for field, s in survey.by_field(trajectories).items():
            numbers = (f"{value:.4g}" for value in (s.low, s.high, s.rms))
            rows.append([field, *numbers, f"{1 - s.valid / s.size:.2%}"])
        print(textwrap.indent(aligned(rows), "  "))
        try:
            kind, windows[domain] = dataset.split(
                store, domain, infos, DataSpec(), Framing(frames, frames)
            )
        except UserError as error:
            faults.append(str(error))
        else:
            counts = listing(f"{len(w)} {split}" for split, w in windows[domain].items())
            print(f"  windows of {frames} + {frames} frames, {kind} split: {counts}")

    clock = None
    if len(windows) == 2:
        try:
            clock = _print_calibration(dataset.split_store(store, DataSpec(frames=frames)))
        except UserError as error:
            faults.append(str(error))
    faults += [*empty_splits(store, windows, ("train", "test")), *refusals(store, found, windows)]
    lines = [f"corrected: {line}" for line in described(store.corrections)]
    lines += [f"note: {note}" for note in notes(store, found, windows, clock)]
    lines += [f"warning: Training will refuse this store. {fault}" for fault in faults]
    if not faults:
        lines.append("Training accepts this store." if lines else "No problem found.")
    print("", *map(with_flags, lines), sep="\n")
    if path:
        picture.draw(store, path)
    print(f"\nPicture: {out if path else 'none; give --out a place outside this folder'}")


def _print_calibration(dataset: "Dataset") -> float | None:
    """Returns the ratio of the clocks, if it is known."""
    from simreal_jax.inference.alignment import Given
    from simreal_jax.inference.store_records import alignment_of

    try:
        clock = (found := alignment_of(dataset, Given())).clock
        text = (
            f"{found}\n`simreal calibrate STORE --out DIR` applies this to the simulation, and "
            "`simreal compare` shows where the two still differ"
        )
    except UserError as error:
        clock, text = None, with_flags(str(error))
    print(f"\ncalibration, from the training frames:\n{textwrap.indent(text, '  ')}")
    return clock


def _describe(infos: list["Trajectory"]) -> str:
    def span(values: Sequence[float]) -> str:
        return " to ".join(dict.fromkeys(f"{value:g}" for value in (min(values), max(values))))

    first, steps = infos[0], [t.dt for t in infos if t.dt]
    extent = f", x {span(first.x)}, y {span(first.y)}" if first.x and first.y else ""
    step = span(steps) if steps else "unknown"
    lines = [
        listing((t.name for t in infos), 6),
        f"{len(infos)} × {span([t.frames for t in infos])} frames, time step {step}",
        f"grid {first.grid[0]}×{first.grid[1]}{extent}",
    ]
    if first.units:
        lines.append(listing(f"{name} in {unit}" for name, unit in first.units.items()))
    for name in first.parameters:
        lines.append(f"{name} {span([t.parameters[name] for t in infos if name in t.parameters])}")
    return "\n  ".join(lines)
