"""Flags that several commands share, and argparse types for their values."""

import contextlib
import math
import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Sequence


def add_checkpoint_arguments(parser: ArgumentParser) -> None:
    """Adds --stage and --step, which choose among a run's checkpoints."""
    parser.add_argument("--stage", help="the checkpoint of this stage, such as joint, sim or exp")
    parser.add_argument("--step", type=int, help="the checkpoint of this step, counting all stages")


def positive(text: str) -> int:
    """A whole number above zero."""
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def number(text: str) -> float:
    """A finite number."""
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(text)):
            return value
    raise ArgumentTypeError(f"expected a number, not {text!r}")


def names(text: str) -> list[str]:
    """Words separated by commas."""
    return [name.strip() for name in text.split(",") if name.strip()]


def point(text: str) -> list[float]:
    """Numbers separated by commas."""
    return [number(word) for word in names(text)]


def some_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    """An argparse type that accepts one or more of `choices`, separated by commas."""

    def chosen(text: str) -> list[str]:
        if not (words := names(text)) or not set(words) <= set(choices):
            raise ArgumentTypeError(f"expected any of {','.join(choices)}, not {text!r}")
        return list(dict.fromkeys(words))

    return chosen


def grid(text: str) -> tuple[int, int]:
    """The rows and columns of a grid, written as HxW."""
    if not (size := re.fullmatch(r"([1-9]\d*)[x×]([1-9]\d*)", text.lower())):
        raise ArgumentTypeError(f"expected HxW, such as 64x128, not {text!r}")
    return int(size[1]), int(size[2])
