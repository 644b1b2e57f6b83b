"""The flags that say how to read PIV and CFD files, which several commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from simreal_jax.cli.arguments import number, positive

# The arguments of `sources.recordings.all_opened`, which checks them.
_OPTIONS = """pattern fields columns axes invalid dt parameters scale units time_stride grid view
    store plane trajectory"""


def add_reading_arguments(parser: argparse.ArgumentParser, receiver: str, prefix: str = "") -> None:
    """Adds the flags. The parser also needs a --store, which --grid sim and --grid exp refer to.

    Flags with a `prefix` are hidden from the help.
    """

    def adding(title: str) -> Callable[..., object]:
        add = parser.add_argument_group(title).add_argument if not prefix else parser.add_argument

        def one(flag: str, **options: Any) -> object:
            name = options.pop("dest", flag[2:])
            options |= {"help": argparse.SUPPRESS} if prefix else {}
            return add(f"--{prefix}{flag[2:]}", dest=(prefix + name).replace("-", "_"), **options)

        return one

    add = adding("what the files hold")
    many: dict[str, Any] = {"action": "append", "default": []}
    add("--pattern", default="*", metavar="GLOB", help="which files of a folder are its frames")
    add("--fields", metavar="u=Vx,p", help="the variables to take, and their names", **many)
    add("--columns", default="", metavar="x,y,u,v", help="name every column")
    add("--axes", default="", metavar="yxt", help="the arrays' axes; default: tyx")
    add("--invalid", metavar="flag=0", help="a test that marks a point invalid", **many)
    add("--trajectory", type=int, metavar="K", help="take only this one of a file's, from 0")
    add("--dt", type=number, help="the time between the files' frames")
    add("--parameter", dest="parameters", metavar="Re=100", help="a flow parameter", **many)

    add = adding(f"what the {receiver} gets")
    add(
        "--scale",
        metavar="u=F,x=F",
        help="factors; F alone scales u, v and w, and t=-1 reverses the frames",
        **many,
    )
    add("--units", metavar="u=m/s,x=mm,t=s", help="the units after any --scale", **many)
    add("--stride", type=positive, default=1, metavar="K", help="keep every K-th point in space")
    add("--time-stride", type=positive, default=1, metavar="K", help="keep every K-th frame")
    add(
        "--plane", metavar="z=0.1", help="where to cut a volume; several values give several planes"
    )
    add("--grid", metavar="HxW|sim|exp", help="resample onto this grid")
    add("--view", default="", metavar="X0,X1,Y0,Y1", help="the extent of --grid HxW")


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    """The values of these flags, except --stride, as keyword arguments for the library."""
    return {name: getattr(args, name) for name in _OPTIONS.split()}


def add_pair_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds an experiment and a simulation, or else a store, with the flags to read each."""
    parser.add_argument("exp", type=Path, metavar="EXP", help="the experiment, or a store of both")
    parser.add_argument("sim", type=Path, metavar="SIM", nargs="?", help="the simulation")
    add_reading_arguments(parser, "command")
    add_reading_arguments(parser, "command", "sim-")
    parser.epilog = (
        "The flags that say how to read files are for EXP. For SIM they begin with --sim-, as in "
        "--sim-dt 0.1."
    )


def pair_options(args: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that were given for the experiment and for the simulation, with `stride`."""
    add_reading_arguments(parser := argparse.ArgumentParser(), "")
    usual = vars(parser.parse_args([]))
    exp, sim = ({name: getattr(args, prefix + name) for name in usual} for prefix in ("", "sim_"))
    return {n: x for n, x in exp.items() if x != usual[n]}, {
        n: x for n, x in sim.items() if x != usual[n]
    }
