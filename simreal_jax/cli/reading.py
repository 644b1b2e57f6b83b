"""The flags that say how to read PIV and CFD files, which several commands share."""

import argparse
from typing import Any

from simreal_jax.cli.arguments import number, positive

# The arguments of `sources.recordings.all_opened`, which checks them.
_OPTIONS = """pattern fields columns axes invalid dt parameters scale units time_stride grid view
    store plane trajectory"""


def add_reading_arguments(parser: argparse.ArgumentParser, receiver: str) -> None:
    """Adds the flags. The parser also needs a --store, which --grid sim and --grid exp refer to."""
    add = parser.add_argument_group("what the files hold").add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("--pattern", default="*", metavar="GLOB", help="which files of a folder are its frames")
    add("--fields", metavar="u=Vx,p", help="the variables to take, and their names", **many)
    add("--columns", default="", metavar="x,y,u,v", help="name every column")
    add("--axes", default="", metavar="yxt", help="the arrays' axes; default: tyx")
    add("--invalid", metavar="flag=0", help="a test that marks a point invalid", **many)
    add("--trajectory", type=int, metavar="K", help="take only this one of a file's, from 0")
    add("--dt", type=number, help="the time between the files' frames")
    add("--parameter", dest="parameters", metavar="Re=100", help="a flow parameter", **many)

    add = parser.add_argument_group(f"what the {receiver} gets").add_argument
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
