"""How to recognise the program that wrote a file, and how that program marks an invalid vector."""

import re
from dataclasses import dataclass

from simreal_jax.sources.files.frames import Frame, bare


@dataclass(frozen=True)
class Program:
    """A program is recognised by its `header`, or by one of its sets of `columns`."""

    name: str
    invalid: tuple[str, ...]  # tests, as in the option; each applies if the file has its variable
    columns: tuple[str, ...] = ()  # each entry is a set of names in lower case, joined by commas
    header: str = ""  # a regular expression
    quality: tuple[str, ...] = ()  # arrays that describe the vectors, and are not fields


PROGRAMS = (
    Program(
        "Dantec DynamicStudio",
        ("status!=0",),
        ("status,length,u,v", "status,x (mm)[mm]", "status,x (pix)[pix]"),
        r">>\*HEADER\*<<|DSExport|DynamicStudio",
    ),
    Program("DaVis", ("speed=0", "isvalid=0"), header=r"^\W*#\W*DaVis\W.*vector"),
    Program("DaVis", ("isvalid=0",), ("isvalid",)),
    Program("DaVis", ("speed=0",), ("velocity u,velocity |v|", "velocity u [m/s],x [mm]")),
    Program(
        "OpenPIV",
        ("mask!=0", "flags!=0"),
        ("x,y,u,v,mask,flags", "x,y,u,v,mask,sig2noise", "x,y,u,v,mask,s2n"),
        r"^(?=.*#\W*x\b).*\bmask\b",
    ),
    Program(
        "PaIRS",
        ("info<1",),
        ("u,v,info,sn", "u,v,info,cc", "u,v,info,fcl"),
        quality=("info", "sn", "cc", "fcl"),
    ),
    Program("ParaView", ("vtkvalidpointmask=0",), ("vtkvalidpointmask",)),
    Program("PIVlab", ("vector type=0", "vector type=2"), ("vector type",)),
    Program("PIVlab", ("isnan!=0",), ("isnan", "isnan?")),
    # The bits are: masked, no result, disabled and interpolated.
    Program("PIVview", (f"piv_flags&{2 | 4 | 8 | 32}",), ("piv_flags",)),
    Program("TSI Insight", ("chc<=0", "u>9e9"), ("chc",)),
)


def program_of(frame: Frame) -> Program | None:
    """The program that wrote the frame, if it is one that marks invalid vectors."""
    names = {name.lower() for key in frame.variables for name in (key, bare(key))}
    for program in PROGRAMS:
        if any(names >= set(columns.split(",")) for columns in program.columns):
            return program
        if program.header and re.search(program.header, frame.header, re.I | re.M):
            return program
    return None
