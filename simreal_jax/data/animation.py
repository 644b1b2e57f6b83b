"""Animated maps as a GIF. Each row has one colour scale. It draws with Pillow, which is quick."""

import io
import itertools
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw, ImageFont

_COMMENT = b"simreal_jax animation"
# In pixels.
_WIDTH, _WIDEST, _TALLEST, _GAP, _LINE, _BAR, _NUMBERS = 1000, 420, 300, 8, 17, 12, 90
_GREYS, _SHADES = 16, 120  # the palette has greys for text, and then each of two colour maps
_MAPS = "viridis", "RdBu_r"
_INVALID = 8  # a grey


class Film(NamedTuple):
    """One row. A series that ends early keeps its last frame."""

    label: str
    series: Mapping[str, Float[np.ndarray, "time y x"]]  # by title
    x: Float[np.ndarray, " x"]  # in the same unit as y
    y: Float[np.ndarray, " y"]


def colour_scale(arrays: Sequence[np.ndarray], centred: bool) -> tuple[tuple[float, float], str]:
    """Colour limits that cover 99% of the values, and a colour map that suits them."""
    values = np.concatenate([a[np.isfinite(a)] for a in arrays])
    low, high = np.percentile(values if values.size else [0], [0.5, 99.5])
    if centred or low == high or min(-low, high) > 0.5 * max(-low, high):
        most = float(max(-low, high)) or 1.0
        return (-most, most), "RdBu_r"
    return (float(low), float(high)), "viridis"


def animated(films: Sequence[Film], clock: Sequence[str]) -> tuple[bytes, int]:
    """The GIF, with a frame for each text of the `clock`, and its width in pixels."""
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 13)
    columns = max(len(film.series) for film in films)
    aspects = [float(np.clip(_side(film.y) / _side(film.x), 0.15, 3)) for film in films]
    width = int(min((_WIDTH - _NUMBERS) / columns - _GAP, _WIDEST, _TALLEST / max(aspects)))
    width, heights = max(width, 8), [max(3 * _LINE, round(width * aspect)) for aspect in aspects]
    titles = [[textwrap.wrap(t, max(4, width // 8))[:3] for t in film.series] for film in films]
    heads = [_LINE * (1 + max(map(len, row))) + _GAP for row in titles]
    right = _GAP + columns * (width + _GAP)
    blank = Image.new("L", (max(right + _NUMBERS, 400), sum(heads) + sum(heights) + _GAP), 255)
    pen, top, panels, bars = ImageDraw.Draw(blank), 0, [], []
    for film, row, head, height in zip(films, titles, heads, heights, strict=True):
        pen.text((_GAP, top + _GAP // 2), film.label, 0, font)
        top += head
        (low, high), colours = colour_scale([next(iter(film.series.values()))], False)
        first, points = _GREYS + _SHADES * _MAPS.index(colours), _points(film, width, height)
        for left, lines, frames in zip(
            itertools.count(_GAP, width + _GAP), row, film.series.values()
        ):
            pen.text((left + width / 2, top - 2), "\n".join(lines), 0, font, "md", 2, "center")
            shades = first + (_SHADES * (frames[: len(clock)] - low) / (high - low)).clip(
                0, _SHADES - 1
            )
            place = np.s_[top : top + height, left : left + width]
            panels.append((place, np.nan_to_num(shades, nan=_INVALID).astype(np.uint8), points))
        for share, anchor in (1, "la"), (0.5, "lm"), (0, "ld"):
            text = f"{float(f'{low + share * (high - low):.3g}'):g}"
            pen.text((right + _BAR + 3, top + (1 - share) * height), text, 0, font, anchor)
        ramp = first + np.linspace(_SHADES - 1, 0, height)[:, None]
        bars.append((np.s_[top : top + height, right : right + _BAR], ramp))
        top += height

    palette, stills = _palette(), []
    for t, text in enumerate(clock):
        ImageDraw.Draw(page := blank.copy()).text(
            (blank.width - _GAP, _GAP // 2), text, 0, font, "ra"
        )
        pixels = np.array(page) // (256 // _GREYS)
        for place, ramp in bars:
            pixels[place] = ramp
        for place, shades, points in panels:
            pixels[place] = shades[min(t, len(shades) - 1)][points]
        stills.append(still := Image.fromarray(pixels))
        still.putpalette(palette)
    options = {"duration": 120, "loop": 0, "comment": _COMMENT, "optimize": False}
    stills[0].save(gif := io.BytesIO(), "GIF", save_all=True, append_images=stills[1:], **options)
    return gif.getvalue(), blank.width


def is_animation(path: Path) -> bool:
    """Whether the file came from `animated`."""
    return _COMMENT in path.read_bytes()


def _side(axis: np.ndarray) -> float:
    return float(np.ptp(axis)) * len(axis) / (len(axis) - 1) if len(axis) > 1 else 1.0


def _points(film: Film, width: int, height: int) -> tuple[np.ndarray, ...]:
    """The index of the nearest grid point for each pixel, with y upwards."""

    def nearest(axis: np.ndarray, count: int) -> np.ndarray:
        middle = (axis.min() + axis.max()) / 2
        pixels = middle + _side(axis) * ((np.arange(count) + 0.5) / count - 0.5)
        return abs(pixels[:, None] - axis).argmin(1)

    return np.ix_(nearest(film.y, height)[::-1], nearest(film.x, width))


def _palette() -> bytes:
    maps = (matplotlib.colormaps[name](np.linspace(0, 1, _SHADES))[:, :3] for name in _MAPS)
    greys = np.linspace(0, 1, _GREYS)[:, None].repeat(3, 1)
    return (255 * np.concatenate([greys, *maps])).round().astype(np.uint8).tobytes()
