"""Dividing a domain into training, validation and test windows that share no frame."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from simreal_jax.errors import UserError, listing

SPLITS = ("train", "val", "test")
_SHARES = {"val": 0.1, "test": 0.2}
_ENOUGH_TRAJECTORIES = 5
_SEVERAL_WINDOWS = 5

_log = logging.getLogger(__name__)

# The frames that each trajectory gives to one split.
Spans = dict[str, range]


@dataclass(frozen=True)
class Framing:
    """Which frames of a window go into a model, and which come out. Every field is a target."""

    frames: int  # in the input, and as many in the target
    lead: int  # the frames from the start of the input to the start of the target
    inputs: tuple[str, ...] = ()  # the fields of the input, if they are not those of the target

    @property
    def span(self) -> int:
        """The number of frames in a window, which holds the input and the target."""
        return self.lead + self.frames

    @property
    def can_roll_out(self) -> bool:
        """Whether an output can be the next input."""
        return self.lead == self.frames and not self.inputs


@dataclass(frozen=True)
class Windows:
    """Windows in a fixed order. Each holds one input and its target."""

    framing: Framing
    names: tuple[str, ...]
    trajectory: Int[np.ndarray, " windows"]  # indexes into `names`
    start: Int[np.ndarray, " windows"]  # the number of the first input frame

    @property
    def frames(self) -> int:
        """The number of frames in each input."""
        return self.framing.frames

    @classmethod
    def within(cls, spans: Spans, framing: Framing) -> "Windows":
        """Every window that fits in the spans."""
        starts = [np.arange(span.start, span.stop - framing.span + 1) for span in spans.values()]
        trajectory = np.repeat(np.arange(len(spans)), [len(s) for s in starts])
        return cls(framing, tuple(spans), trajectory, np.concatenate(starts))

    @classmethod
    def listed(cls, pairs: Sequence[tuple[str, int]], framing: Framing) -> "Windows":
        """The windows at these (trajectory, first input frame) pairs, in the same order."""
        numbers = {name: i for i, name in enumerate(dict.fromkeys(name for name, _ in pairs))}
        trajectory = np.array([numbers[name] for name, _ in pairs], int)
        return cls(framing, tuple(numbers), trajectory, np.array([t for _, t in pairs], int))

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, index: int) -> tuple[str, int]:
        return self.names[self.trajectory[index]], int(self.start[index])

    def only(self, names: Collection[str]) -> "Windows":
        """The windows that lie in the named trajectories."""
        pairs = map(self.__getitem__, range(len(self)))
        return Windows.listed([pair for pair in pairs if pair[0] in names], self.framing)

    def covered(self) -> dict[str, np.ndarray]:
        """For each trajectory, the numbers of the frames that are in at least one window."""
        offsets = np.arange(self.framing.span)
        starts = {name: self.start[self.trajectory == i] for i, name in enumerate(self.names)}
        return {name: np.unique(start[:, None] + offsets) for name, start in starts.items()}

    def shortened(self, fraction: float) -> "Windows":
        """The windows that remain if each recording stops after this fraction of its frames.

        If the recordings would be shorter than a window, fewer of them are kept, evenly spread.
        """
        if fraction == 1:
            return self
        covered, window = list(self.covered().values()), self.framing.span
        wanted = fraction * sum(map(len, covered))
        count = int(np.clip(wanted // window, 1, len(covered)))
        chosen = (2 * np.arange(count) + 1) * len(covered) // (2 * count)
        share = min(1, wanted / sum(len(covered[i]) for i in chosen))
        last = np.full(len(covered), -1)
        for i in chosen:
            last[i] = covered[i][max(window, round(share * len(covered[i]))) - 1]
        kept = np.flatnonzero(self.start + window - 1 <= last[self.trajectory])
        return Windows.listed([self[int(i)] for i in kept], self.framing)

    def thinned(self, most: int) -> "Windows":
        """An evenly spread selection of no more than `most` windows."""
        keep = np.linspace(0, len(self) - 1, min(most, len(self))).round().astype(int)
        return Windows(self.framing, self.names, self.trajectory[keep], self.start[keep])


def split_domain(
    domain: str, lengths: Mapping[str, int], framing: Framing, named: Mapping[str, Collection[str]]
) -> dict[str, Spans]:
    """Divides the frames among the splits. `named` has the user's choices for "val" and "test".

    A split with no named trajectory takes whole trajectories if the domain has five or more, or if
    they are too short to cut. Otherwise it takes a block of time from the end of each.
    """
    window = framing.span
    whole = {split: list(named.get(split, ())) for split in _SHARES}
    wanting = [split for split in _SHARES if not whole[split]]
    held_out = [name for names in whole.values() for name in names]
    _check_lengths(domain, lengths, framing, held_out, blocks=len(wanting) + 1)
    usable = [name for name, length in lengths.items() if length >= window]
    if short := [name for name in lengths if name not in usable]:
        _log.warning(
            f"Leaving out {domain} trajectories too short for a window of {window} frames: "
            f"{listing(short)}. Lower config.data.frames to use them."
        )
    rest = [name for name in usable if name not in held_out]
    too_short_to_cut = max(lengths[name] for name in rest) < (len(wanting) + 1) * window
    if (len(usable) >= _ENOUGH_TRAJECTORIES or too_short_to_cut) and len(rest) > len(wanting):
        available = len(rest)
        for split in reversed(wanting):
            count = max(1, round(_SHARES[split] * available))
            # Spread over the list, so that the ends of a parameter sweep stay in training.
            whole[split] = [rest[(i + 1) * len(rest) // (count + 1)] for i in range(count)]
            rest = [name for name in rest if name not in whole[split]]
        wanting = []

    spans = {split: {n: range(lengths[n]) for n in whole.get(split, ())} for split in SPLITS}
    blocks = len(wanting) + 1
    for name in rest:
        end = length = lengths[name]
        for split in reversed(wanting if length >= blocks * window else []):
            stretched = min(window + _SEVERAL_WINDOWS - 1, length // blocks)
            size = max(round(_SHARES[split] * length), stretched)
            spans[split][name] = range(end - size, end)
            end -= size
        spans["train"][name] = range(end)
    return spans


def _check_lengths(
    domain: str, lengths: Mapping[str, int], framing: Framing, held_out: Sequence[str], blocks: int
) -> None:
    """Checks that one window fits in each held-out trajectory, and `blocks` in the others."""
    rest = sorted(lengths.keys() - set(held_out), key=lambda name: (-lengths[name], name))
    if not rest:
        raise UserError(
            f"Every {domain} trajectory is held out. Name fewer in config.data.val or "
            "config.data.test."
        )
    # The longest possible window, from cutting one trajectory or from using several whole ones.
    whole = lengths[rest[blocks - 1]] if len(rest) >= blocks else 0
    limits = {rest[0]: max(lengths[rest[0]] // blocks, whole), **{n: lengths[n] for n in held_out}}
    name = min(limits, key=limits.__getitem__)
    if (fits := limits[name] * framing.frames // framing.span) < framing.frames:
        lower = f"Set config.data.frames={fits} or less, or import" if fits else "Import"
        halves = f" ({framing.frames} in, {framing.frames} out)" if framing.lead else ""
        raise UserError(
            f"The {domain} trajectory {name!r} is too short: it has {lengths[name]} frames, a "
            f"window takes {framing.span}{halves}, and training, "
            f"validation and test each need their own. {lower} longer trajectories."
        )
