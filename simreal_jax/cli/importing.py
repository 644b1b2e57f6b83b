"""Add PIV or CFD files to a store. Each PATH, a file or a folder of frames, is a trajectory."""

import argparse
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from simreal_jax.cli.flags import with_flags
from simreal_jax.cli.reading import add_reading_arguments, reading_options
from simreal_jax.config.specs import DOMAINS
from simreal_jax.errors import listing, local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH")
    add("--store", required=True, metavar="DIR", help="the store, which is created if necessary")
    add("--domain", required=True, choices=DOMAINS, type=str.lower, help="simulation or experiment")
    add("--name", help="the trajectory's name, for one PATH; default: the file's or folder's")
    add("--replace", action="store_true", help="overwrite trajectories of the same name")
    add_reading_arguments(parser, "store")


def execute(args: argparse.Namespace) -> None:
    from simreal_jax.data.recording import Recording
    from simreal_jax.data.screen import without_masks
    from simreal_jax.data.writer import add_trajectories
    from simreal_jax.sources.recordings import all_opened
    from simreal_jax.waiting import progress

    summaries: list[list[str]] = []

    def recordings() -> Iterator[Recording]:
        for place, path in enumerate(args.paths):
            with all_opened(path, **reading_options(args)) as found:
                for number, recording in enumerate(each() for each in found):
                    # The estimate takes all later trajectories to be as long as this one.
                    left = len(found) * (len(args.paths) - place) - number
                    bar.total = bar.n + left * recording.shape[0]
                    recording = recording.counted(bar.update)
                    if "none" not in args.invalid:
                        recording = without_masks(recording, zeros=args.domain == "exp")
                    name = f"{args.name}_{number}" if len(found) > 1 else args.name
                    yield dataclasses.replace(recording, name=name) if args.name else recording
                    summaries.append(recording.summary())

    store, options = local_path(args.store), {"stride": args.stride, "replace": args.replace}
    with progress(doing="Importing", total=0, unit="frame") as bar:
        added = add_trajectories(store, args.domain, recordings(), **options)
    previous: list[str] = []
    for t, lines in zip(added, summaries, strict=True):
        step = f", time step {t.dt:g}" if t.dt else ""
        frames = f"{t.frames} frames" if t.frames > 1 else "1 frame"
        grid = "×".join(map(str, t.grid))
        print(f"{args.domain}/{t.name}: {listing(t.fields)}; {frames} of {grid}{step}")
        for line in lines:
            if line not in previous:  # later trajectories show only what differs
                print(f"  {with_flags(line)}")
        previous = lines
    if len(added) > 1 and all(t.frames == 1 for t in added):
        print("Each file became its own trajectory. To join frames into one, give their folder.")
