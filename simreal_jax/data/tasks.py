"""A task says which frames go into a model, which come out, and what the model has to beat."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """Every field of a domain is a target. Flow parameters are only inputs."""

    frames: int  # in the input, and as many in the target
    lead: int  # the frames from the start of the input to the start of the target
    baselines: tuple[str, ...] = ()  # their names in models/baselines/methods.py
    inputs: tuple[str, ...] = ()  # the fields of the input, if they are not those of the target

    @property
    def span(self) -> int:
        """The number of frames in a window, which holds the input and the target."""
        return self.lead + self.frames


def forecasting(frames: int) -> Task:
    """The paper's task: from some frames, predict as many that follow them."""
    return Task(frames, lead=frames, baselines=("persistence", "mean", "dmd", "taylor", "linear"))


def reconstruction(frames: int, fields: Collection[str] = ()) -> Task:
    """From what the classical chain makes of some frames, predict these fields of the same frames.

    `tasks/reconstruct/pairs.py` says what each input is.
    """
    velocities = [name for name in "uvw" if name in fields]
    inputs = [f"{name}_{kind}" for name in velocities for kind in ("chain", "raw")]
    inputs += ["p_chain", "u_residual", "v_residual"] if "p" in fields else []
    return Task(frames, lead=0, baselines=("chain",), inputs=(*inputs, "edge"))
