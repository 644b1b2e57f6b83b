"""Fill the gaps of measured frames, remove their noise and spurious vectors, and add pressure."""

import argparse
from pathlib import Path

from simreal_jax.cli.arguments import number, point
from simreal_jax.cli.reading import add_reading_arguments, reading_options
from simreal_jax.errors import listing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = f"{__doc__} It needs no training. It also draws a picture beside FILE."
    add = parser.add_argument
    add("input", type=Path, metavar="INPUT", help="anything that `simreal import` reads")
    add("--out", required=True, metavar="FILE", help="ending in .npz, .nc or .h5")
    add("--fluid", metavar="water|air", help="gives the density and the viscosity at 20 °C")
    add("--density", type=number, help="in kg/m³; without it, the pressure is kinematic")
    add("--viscosity", type=number, help="kinematic, in m²/s if the units are known")
    add("--reference", type=point, metavar="X,Y", help="where p is zero; default: its mean is")
    add("--body", metavar="FILE", help="outlines or a mask of the bodies, if they are not NaN")
    add("--run", metavar="RUN", help="a run of joint:reconstruct, which corrects the result")
    add("--level", type=number, metavar="P", help="add bounds that hold this share, such as 0.9")
    add("--force", action="store_true", help="take the input as it is, without the checks")
    add(
        "--store",
        metavar="DIR",
        help="the store for --grid sim or exp, and the run's own if it has moved",
    )
    add_reading_arguments(parser, "reconstruction")


def execute(args: argparse.Namespace) -> None:
    from simreal_jax.data.output import output_path, path_beside
    from simreal_jax.inference import field_files
    from simreal_jax.inference.reconstruction import Reconstruction
    from simreal_jax.inference.reconstruction_file import is_reconstruction, write_reconstruction
    from simreal_jax.inference.reconstruction_picture import draw, is_picture
    from simreal_jax.piv.fluids import Physics
    from simreal_jax.sources.recordings import opened

    if args.run:
        from simreal_jax.parallel.compilation import cache_compilations

        cache_compilations()
    out = output_path(args.out, field_files.SUFFIXES, [args.input], is_reconstruction)
    field_files.check_writable(out)
    physics = Physics.of(args.fluid, args.density, args.viscosity, args.reference)
    picture = path_beside(out, ".png", is_picture)
    with opened(args.input, **reading_options(args)) as recording:
        job = Reconstruction.of(
            recording, physics, args.stride, args.run, args.level, args.force, args.store, args.body
        )
        example, tally = write_reconstruction(out, job, args.input)
        draw(picture, job, example, recording.name)
    frames, rows, columns = job.recording.shape
    vectors = frames * rows * columns
    print(f"{args.out}: {listing(example)}; {frames} frame(s) of {rows}×{columns}")
    print(f"  {tally.filled / vectors:.1%} of the vectors were missing or wrong, and are filled")
    if tally.empty:
        why = "they are in bodies, in shadows, or in gaps that are too large to fill"
        print(f"  {tally.empty / vectors:.1%} stay NaN: {why}")
    if (noise := job.cleaner.noise) is None:
        print("  the noise is not removed, because the fluid has too few points to estimate it")
    else:
        levels = zip(noise, job.recording.fields, strict=True)
        print(f"  estimated noise: {listing(f'{level:.2g} in {name}' for level, name in levels)}")
    if tally.pressure:
        (size, error), unit = tally.pressure, f" {example.p.attrs.get('units', '')}".rstrip()
        share = f", or {error / size:.0%} of it" if size else ""
        print(f"  p has an RMS of {size:.2g}{unit}, and an estimated error of {error:.2g}{share}")
    print(f"Picture: {Path(args.out).with_name(picture.name)}")
