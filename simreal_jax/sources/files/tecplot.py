"""Tecplot ASCII, with point or block packing, repeat counts, and variables shared among zones."""

import collections
import dataclasses
import math
import re
from collections.abc import Hashable, Iterable, Iterator

import numpy as np
import scipy  # it loads scipy.spatial only on first use
from numpy.lib.stride_tricks import sliding_window_view

from simreal_jax.data.recording import check_grid
from simreal_jax.errors import UserError
from simreal_jax.sources.files import headers, tables
from simreal_jax.sources.files.frames import Frame, Options, Part, coordinate
from simreal_jax.sources.files.tables import Column, Section


def variable_names(header: str) -> list[str]:
    """The names in the VARIABLES record, if there is one."""
    quoted = re.search(r'VARIABLES\s*=((?:[\s,;]*"[^"]+")+)', header, re.IGNORECASE)
    if quoted:
        return re.findall(r'"([^"]*)"', quoted[1])
    plain = re.search(r"VARIABLES\s*=(.*?)(?:\bZONE\b|$)", header, re.IGNORECASE | re.MULTILINE)
    return headers.HEADING.findall(re.sub('[,;"]', " ", plain[1])) if plain else []


def zone_record(header: str) -> str:
    """What follows the word ZONE, in upper case and without titles. It is empty if none does."""
    text = re.sub(r'=\s*"[^"]*"', "=_", header).upper()
    # The word starts a line, except in TSI's files; elsewhere it belongs to a title.
    found = re.search(r"(?:^|VARIABLES\s*=.*)\W*ZONE[\s,;]+(\w+\s*=[\s\S]*)", text, re.MULTILINE)
    return found[1] if found else ""


def zones(sections: Iterable[Section], options: Options) -> Iterator[Part]:
    """Each zone, with a key that the zones of one frame share.

    Zones at one time, or without a time, are blocks of one mesh if they lie in different places.
    Each further zone in the same place belongs to a further frame.
    """
    first: Frame | None = None
    previous: Frame | None = None
    places: list[np.ndarray] = []
    seen: collections.Counter[Hashable] = collections.Counter()
    for count, section in enumerate(_whole(sections)):
        record, path = zone_record(header := "\n".join(section.header)), section.path
        names = list(first.variables) if first else list(options.columns) or variable_names(header)
        if not names:
            found = tables.read_columns(section)
            delimiter = tables.delimiter_of(section.sample())
            names = list(headers.column_names(path, section.header, delimiter, found, options))
        shared: dict[str, Column] = {}
        for indices, source in _shared(record):
            # Zones count from 1, so `count` is the previous one. We keep only it and the first.
            zone = {0: previous, count: previous, 1: first}.get(source)
            if zone is None:
                raise UserError(f"{path} shares variables with zone {source}. Share with zone 1.")
            shared |= {names[i - 1]: zone.variables[names[i - 1]] for i in indices}
        passive = re.search(r"PASSIVEVARLIST\s*=\W*?\[([^\]]*)", record)
        absent = [names[i - 1] for i in _indices(passive[1] if passive else "")]
        own = [name for name in names if name not in shared and name not in absent]
        if "CELLCENTERED" in record:
            lists = re.findall(r"\[([^\]]*)\]\s*=\s*CELLCENTERED", record)
            centred = [names[i - 1] for i in _indices(",".join(lists))]
            found = _at_centres(section, record, [name in centred for name in own])
        else:
            found = _columns(section, record, len(own))
        columns = dict(zip(own, found, strict=True)) | shared
        zeros = np.zeros_like(columns[own[0]])
        time = re.search(r"SOLUTIONTIME\s*=\s*([-+]?\d*[.,]?\d+\.?(?:[ED][-+]?\d+)?)", record)
        axes = tuple(filter(None, (coordinate(a, names, options, str(path)) for a in "xyz")))
        frame = Frame(
            str(path),
            {name: columns.get(name, zeros) for name in names},
            float(time[1].replace(",", ".").replace("D", "E")) if time else None,
            first.units if first else headers.declared_units(section.header, names),
            header,
            block_axes=axes,
        )
        seen[zone_key := (frame.time, _place(frame, places))] += 1
        yield (frame.time, seen[zone_key]), frame
        first, previous = first or frame, frame


def _whole(sections: Iterable[Section]) -> Iterator[Section]:
    """Joins the parts in which a large zone was read."""
    zone = None
    for section in sections:
        if zone and not section.header:
            section = dataclasses.replace(zone, text=zone.text + section.text)
        elif zone:
            yield zone
        zone = section
    if zone:
        yield zone


def _place(frame: Frame, places: list[np.ndarray]) -> int:
    """A number that zones in the same place share. `places` has the latest points of each."""
    points = np.array([frame.variables[key] for key in frame.block_axes]).T
    if frame.time is not None or not points.size:  # at one time, even zones that overlap are blocks
        return hash(points.tobytes())
    for is_same in (np.array_equal, _overlap):
        for number, place in enumerate(places):
            if is_same(place, points):
                places[number] = points
                return number
    places.append(points)
    return len(places) - 1


def _overlap(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two sets of points cover the same region, as those of a moving mesh do."""
    first, second = np.nan_to_num(first), np.nan_to_num(second)
    box, other = (np.array([points.min(0), points.max(0)]) for points in (first, second))
    common = np.minimum(box[1], other[1]) - np.maximum(box[0], other[0])
    if (common < 0.6 * np.maximum(box[1] - box[0], other[1] - other[0]) - 1e-9).any():
        return False
    if len(first) == len(second) and (np.abs(box - other) <= 0.01 * (box[1] - box[0])).all():
        return True
    trees = scipy.spatial.KDTree(first), scipy.spatial.KDTree(second)
    for ours, theirs in (trees, trees[::-1]):
        sample = ours.data[:: 1 + len(ours.data) // 1000]
        spacing = ours.query(sample, [5])[0][:, 0]  # to the fourth neighbour
        if np.mean(theirs.query(sample)[0] < 0.99 * spacing) < 0.6:
            return False
    return True


def _indices(text: str) -> list[int]:
    """The numbers in a list such as "1-3,5"."""
    spans = re.findall(r"(\d+)(?:\s*-\s*(\d+))?", text)
    return [i for low, high in spans for i in range(int(low), int(high or low) + 1)]


def _shared(record: str) -> list[tuple[list[int], int]]:
    """Lists of shared variables, each with the zone that has them, or 0 for the previous zone."""
    if older := re.search(r"\bD\s*=\s*\(([^)]*)", record):
        return [(_indices(older[1]), 1)]
    found = re.search(r"VARSHARELIST\s*=\s*\(([^)]*)", record)
    lists = re.findall(r"\[([^\]]*)\](?:\s*=\s*(\d+))?", found[1] if found else "")
    return [(_indices(text), int(zone or 0)) for text, zone in lists]


def _at_centres(section: Section, record: str, is_centred: list[bool]) -> list[Column]:
    """Every variable at the cells' centres, where one at the nodes is the mean of the corners."""
    shape = [int(n) for k in "KJI" for n in re.findall(rf"\b{k}\s*=\s*(\d+)", record)]
    if not shape:
        raise UserError(
            f"{section.path} has cell-centred variables on finite elements. Export them at the "
            "nodes."
        )
    check_grid(section.path, *(shape := [n for n in shape if n > 1]))
    sizes = [math.prod(n - 1 if centred else n for n in shape) for centred in is_centred]
    values = tables.read_values(section)
    headers.check_points(section.path, sum(sizes), len(values))
    columns = np.split(values, np.cumsum(sizes)[:-1])
    for i in np.flatnonzero(np.logical_not(is_centred)):
        corners = sliding_window_view(columns[i].reshape(shape), (2,) * len(shape))
        columns[i] = corners.reshape(-1, 2 ** len(shape)).mean(axis=1)
    return columns


def _columns(section: Section, record: str, width: int) -> list[Column]:
    settings = dict(re.findall(r"(\w+)\s*=\s*([-+.\w]+)", record))
    sizes = [
        int(settings[k]) for k in ("I", "J", "K", "N", "NODES") if settings.get(k, "").isdecimal()
    ]
    check_grid(section.path, *sizes)
    points = math.prod(sizes) if sizes else None
    packing = settings.get("F", "") + settings.get("DATAPACKING", "")
    has_elements = "E" in settings or "ELEMENTS" in settings  # their corners follow the points
    sample = section.sample()
    cells = tables.split(sample[-1:], tables.delimiter_of(sample))[0]
    is_table = sum(map(bool, cells)) == width and "*" not in section.text
    is_table |= not points or (not packing and not has_elements)
    if is_table and "BLOCK" not in packing and not has_elements:
        columns = tables.read_columns(section)
        while len(columns) > width and np.isnan(columns[-1]).all():
            columns.pop()
        if len(columns) != width:
            raise UserError(
                f"{section.path} has {width} variables and {len(columns)} values in a line. Add "
                "DATAPACKING=POINT or BLOCK to its ZONE line, or name each column with `columns`."
            )
        headers.check_points(section.path, points, len(columns[0]))
        return columns
    values = tables.read_values(section)
    if has_elements and points:
        values = values[: points * width]
    headers.check_points(section.path, points, len(values) / width)
    return list(values.reshape(width, -1) if "BLOCK" in packing else values.reshape(-1, width).T)
