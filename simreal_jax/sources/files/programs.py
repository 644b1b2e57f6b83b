"""How to recognise the program that wrote a file, and how that program marks an invalid vector."""

import re
from dataclasses import dataclass

import numpy as np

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
    Program("DaVis", ("filled=1",), ("active_choice,filled",), quality=("active_choice",)),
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
    Program("PIVlab", ("isnan!=0",), ("isnan", "isnan?"), r"^VTK from PIVlab"),
    # The bits are: masked, no result, disabled and interpolated.
    Program("PIVview", (f"piv_flags&{2 | 4 | 8 | 32}",), ("piv_flags",)),
    Program("PIVview", ("flag<3", "flag=5"), header=r"status flag: 0=Disabled.*5=Interpolated"),
    Program("TSI Insight", ("chc<=0", "u>9e9"), ("chc",)),
    Program("by its name", ("valid=0", "is_valid=0"), ("valid", "is_valid")),
)
_BARE_PIVLAB = Program("PIVlab", ("flag_5=0", "flag_5=2"))


def program_of(frame: Frame) -> Program | None:
    """The program that wrote the frame, if it is one that marks invalid vectors."""
    names = {name.lower() for key in frame.variables for name in (key, bare(key))}
    for program in PROGRAMS:
        if any(names >= set(columns.split(",")) for columns in program.columns):
            return program
        if program.header and re.search(program.header, frame.header, re.I | re.M):
            return program
    return _BARE_PIVLAB if _has_vector_types(frame) else None


def _has_vector_types(frame: Frame) -> bool:
    """Whether a fifth column without a name is PIVlab's, in which type 0 has no velocity.

    In OpenPIV's fifth column, 0 marks the good vectors.
    """
    if (codes := frame.variables.get("flag_5")) is None or "flag_6" in frame.variables:
        return False
    return bool(np.isin(codes[np.isfinite(frame.variables.get("u", codes))], (1, 2, 3)).all())
