"""Fill the gaps of measured frames, remove their noise and spurious vectors, and add pressure."""

import argparse
import itertools
from pathlib import Path

from simreal_jax.cli.arguments import names, number
from simreal_jax.cli.reading import add_reading_arguments, reading_options
from simreal_jax.errors import listing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{__doc__} It needs no training. It also draws a picture beside FILE."
    add = parser.add_argument
    add("input", type=Path, metavar="INPUT", help="anything that `simreal import` reads")
    add("--out", required=True, metavar="FILE", help="ending in .npz, .nc or .h5")
    add("--density", type=number, default=1.0, help="in kg/m³ if the units are known; default: 1")
    add("--viscosity", type=number, default=0.0, help="kinematic, in m²/s likewise; default: 0")
    add("--reference", type=_point, metavar="X,Y", help="where p is zero; default: its mean is")
    add("--run", metavar="RUN", help="a run of joint:reconstruct, which corrects the result")
    add("--level", type=number, metavar="P", help="with --run: add bounds, such as 0.9")
    add("--store", metavar="DIR", help="the store for --grid sim or exp")
    add_reading_arguments(parser, "reconstruction")


def _point(text: str) -> list[float]:
    return [number(word) for word in names(text)]


def execute(args: argparse.Namespace) -> None:
    from simreal_jax.data.output import is_replaceable, output_path
    from simreal_jax.inference import field_files
    from simreal_jax.inference.reconstruction import Reconstruction
    from simreal_jax.inference.reconstruction_file import is_reconstruction, write_reconstruction
    from simreal_jax.inference.reconstruction_picture import draw, is_picture
    from simreal_jax.piv.pressure_plan import Physics
    from simreal_jax.sources.recordings import opened

    out = output_path(args.out, field_files.SUFFIXES, [args.input], is_reconstruction)
    field_files.check_writable(out)
    physics = Physics(args.density, args.viscosity, args.reference)
    pictures = (out.with_name(f"{out.stem}{f'-{n}' * (n > 1)}.png") for n in itertools.count(1))
    picture = next(path for path in pictures if is_replaceable(path, is_picture))
    with opened(args.input, **reading_options(args)) as recording:
        job = Reconstruction.of(recording, physics, args.stride, args.run, args.level)
        example, accepted = write_reconstruction(out, job)
        draw(picture, job, example, recording.name)
    (frames, rows, columns), fluid = job.recording.shape, job.cleaner.fluid
    print(f"{args.out}: {listing(example)}; {frames} frame(s) of {rows}×{columns}")
    print(f"  {1 - accepted / (frames * fluid.sum()):.1%} of the vectors were missing or spurious")
    if not fluid.all():
        print(f"  {(~fluid).sum()} point(s) are taken as bodies or shadows, and stay NaN")
    if (noise := job.cleaner.noise) is None:
        print("  the noise is not removed, because the fluid has too few points to estimate it")
    else:
        levels = zip(noise, job.recording.fields, strict=True)
        print(f"  estimated noise: {listing(f'{level:.2g} in {name}' for level, name in levels)}")
    print(f"Picture: {Path(args.out).with_name(picture.name)}")
