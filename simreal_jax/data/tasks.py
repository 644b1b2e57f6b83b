"""A task says which frames go into a model, which come out, and what the model has to beat."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """Every field of a domain is both an input and a target. Flow parameters are only inputs."""

    frames: int  # in the input, and as many in the target
    lead: int  # the frames from the start of the input to the start of the target
    baselines: tuple[str, ...] = ()  # their names in classical/baselines.py

    @property
    def span(self) -> int:
        """The number of frames in a window, which holds the input and the target."""
        return self.lead + self.frames


def forecasting(frames: int) -> Task:
    """The paper's task: from some frames, predict as many that follow them."""
    return Task(frames, lead=frames, baselines=("persistence", "mean", "dmd", "taylor", "linear"))
