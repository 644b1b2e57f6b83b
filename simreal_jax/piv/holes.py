"""The holes in measured frames that must not be filled: moving bodies, and gaps that are too large.

A gap in the seeding is born, drifts for a few frames, and dies. A body keeps its size, and leaves
only through the edge of the view.
"""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage

from simreal_jax.data.outliers import Marks
from simreal_jax.piv.regions import IN_FRAME, Fluid

Labels = Int[np.ndarray, "time y x"]  # a number for each hole of each frame, and 0 outside them

_SHORTEST_LIFE = 4  # in frames
_THICK, _SMALLEST = 5, 12  # a width, and the least area of a body among gaps, in points
_ALONE = 0.85  # a hole with this share of all holes' area has no gaps to be mistaken for
_ISLAND = 9  # fewer connected points than this are stray vectors inside a body
_MOST_EMPTY = 2  # frames in a row that are filled; with more, their ∂u/∂t is wrong
_END_AREA, _END_SHARE = 80, 0.12  # a hole in the first or last frame is not filled above both


def swept_points(invalid: Marks, fluid: Fluid) -> Fluid:
    """The points outside `fluid` that are rarely valid only because a body moves to and fro there.

    The points beside such a body are covered for several frames, and then free for several.
    """
    bodies, count = ndimage.label(~fluid, np.ones((3, 3)))
    if not count or len(invalid) < _SHORTEST_LIFE:
        return np.zeros_like(fluid)
    rims = np.where(fluid, ndimage.maximum_filter(bodies, 3), 0).ravel()
    invalid = invalid[~invalid.all((1, 2))]
    sizes = np.bincount(rims, minlength=count + 1)

    def share_of_each_rim(marks: Marks) -> Float[np.ndarray, " label"]:
        return np.bincount(rims, marks.mean(0).ravel(), count + 1) / np.maximum(sizes, 1)

    share, lasting = share_of_each_rim(invalid), share_of_each_rim(invalid[1:] & invalid[:-1])
    far = ndimage.distance_transform_edt(fluid) > 3
    usual = np.median(invalid[:, far].mean(0)) if far.any() else 0
    moves = (share > usual + 0.15) & (lasting - share**2 > 0.5 * share * (1 - share))
    return ~fluid & (moves & (sizes >= 12))[bodies]


def moving_bodies(holes: Marks, standing: Fluid) -> Marks:
    """The holes that are bodies. A body may also come out from behind the `standing` ones."""
    seen = ~(holes | standing).all((1, 2))
    large = ndimage.grey_opening(standing, 3)
    found, holes = np.zeros(holes.shape, bool), holes[seen] & ~large
    edge = ndimage.maximum_filter(large, 3, mode="constant", cval=1)
    # Without its narrow parts, a large body is also followed through the gaps that touch it.
    thick = _filled_boxes(holes, (1, _THICK, _THICK))
    cores = _lasting(holes & ~standing, edge, holes.sum()) | _lasting(thick, edge, holes.sum())
    if cores.any():
        labels, count = ndimage.label(holes, IN_FRAME)
        found[seen] = _with_parts((_counts(labels, cores, count) > 0)[labels], labels, count)
    return found


def _lasting(holes: Marks, edge: Fluid, total: int) -> Marks:
    """The holes that keep their size for longer than gaps do. `total` is the area of all holes."""
    if not holes.any():
        return holes
    fits = _filled_boxes(holes, (1, 2, 2))
    if not fits.any():
        return fits
    labels, count = ndimage.label(holes, IN_FRAME)
    areas, wide, at_edge = (_counts(labels, q, count) for q in (holes, fits, holes & edge))
    starts, ends = (np.isin(np.arange(count + 1), labels[t]) | (at_edge > 0) for t in (0, -1))
    is_body, others = np.zeros(count + 1, bool), total - areas[wide == 0].sum()
    all_wide = areas[wide > 0].sum()
    for track in _tracks(labels, wide > 0):
        is_open = starts[track[0]] and ends[track[-1]]
        if not is_open and len(track) < 3 * _SHORTEST_LIFE:
            continue
        inside, is_alone = track[at_edge[track] == 0], areas[track].sum() > _ALONE * others
        life: float
        if len(inside) >= _SHORTEST_LIFE:
            sizes, life = areas[inside], len(inside)
        else:  # the edge hides a part of it, so its frames prove less
            sizes, life = areas[track], len(track) / 2
        if areas[track].sum() > _ALONE * all_wide:  # no gap is as thick as it is
            life = len(track)
        if not is_open:  # it appears or vanishes within the view
            life /= 3
        if life < _needed_life(1, is_alone):
            continue
        least, usual = np.percentile(sizes, [5, 50])
        if is_alone or usual >= _SMALLEST:
            is_body[track] = life >= _needed_life((least + 1) / usual, is_alone)
    return is_body[labels]


def _needed_life(steadiness: float, is_alone: bool) -> float:
    """The frames that prove a body, if its small areas are this share of its usual one."""
    if is_alone:
        return np.interp(steadiness, [0.7, 0.85, 0.95], [20, 10, _SHORTEST_LIFE])
    return np.interp(steadiness, [0.5, 0.7, 0.85, 0.95], [80, 36, 20, 10])


def unfillable(holes: Marks, fluid: Fluid, frames: int, points: int) -> Marks:
    """The parts of holes that are too large to fill, both in time and in space.

    A hole may last for `frames` frames between two valid ones, or be `points` points wide.
    """
    if not holes.any():
        return holes
    first, last = (np.array([*accumulate(holes[::k], np.logical_and)])[::k] for k in (1, -1))
    long = _filled_boxes(holes, (frames + 1, 1, 1)) | first | last
    before, after = (points + 1) // 2, points // 2  # half of a wide gap may lie outside the view
    wide = np.pad(long | ~fluid, [(0, 0), (before, after), (before, after)], constant_values=True)
    wide = _filled_boxes(wide, (1, points + 1, points + 1))[:, before:-after, before:-after]
    found = wide & holes & fluid
    some = found.any((1, 2))
    found[some] = ndimage.maximum_filter(found[some], (1, points // 2, points // 2)) & long[some]
    is_empty = (holes | ~fluid).all((1, 2))
    found[ndimage.binary_opening(is_empty, np.ones(_MOST_EMPTY + 1))] = fluid
    if len(holes) > 2:
        for t in (0, -1):  # here a hole is filled from one side only, which spoils ∂u/∂t
            labels, count = ndimage.label(holes[t])
            areas = _counts(labels, holes[t], count)
            found[t] |= (areas > max(_END_AREA, _END_SHARE * fluid.sum()))[labels]
    return found


def _filled_boxes(marks: Marks, box: tuple[int, int, int]) -> Marks:
    """The points of all boxes of this size that are wholly marked. It is a quick binary opening."""
    if np.less(marks.shape, box).any():
        return np.zeros_like(marks)
    # Each shift doubles the length that a point stands for, up to that of the box.
    shifts = [
        (axis, min(done, size - done))
        for axis, size in enumerate(box)
        for done in 2 ** np.arange((size - 1).bit_length())
    ]
    for axis, shift in shifts:
        along = marks.swapaxes(0, axis)
        marks = (along[:-shift] & along[shift:]).swapaxes(0, axis)
    marks = np.pad(marks, [(0, size - 1) for size in box])
    for axis, shift in shifts:
        along = marks.swapaxes(0, axis)
        along[shift:] |= along[:-shift]
    return marks


def _counts(labels: Labels, where: Marks, count: int) -> Int[np.ndarray, " label"]:
    return np.bincount(labels[where], minlength=count + 1)


def _tracks(
    labels: Labels, is_wide: Bool[np.ndarray, " label"]
) -> Iterator[Int[np.ndarray, " time"]]:
    """Each lasting hole's labels. Two holes in a row are one if each overlaps the other most."""
    both = is_wide[labels[:-1]] & is_wide[labels[1:]]
    pairs = labels[:-1][both].astype(np.int64) * len(is_wide) + labels[1:][both]
    pairs, overlaps = np.unique(pairs, return_counts=True)
    earlier, later = np.divmod(pairs[overlaps.argsort(stable=True)], len(is_wide))
    forward, back = dict(zip(earlier, later, strict=True)), dict(zip(later, earlier, strict=True))
    following = {a: b for a, b in forward.items() if back[b] == a}
    for first in following.keys() - following.values():
        track = [first]
        while track[-1] in following:
            track.append(following[track[-1]])
        if len(track) >= _SHORTEST_LIFE:
            yield np.array(track)


def _with_parts(bodies: Marks, labels: Labels, count: int) -> Marks:
    """Adds the holes that were just part of a body, such as a thin tail, and stray vectors."""
    near = ndimage.maximum_filter(bodies, (3, 1, 1)) | ndimage.maximum_filter(bodies, (1, 3, 3))
    touching, areas = (_counts(labels, q, count) for q in (near & (labels > 0), labels > 0))
    bodies = (2 * touching > areas)[labels]
    islands, _ = ndimage.label(~bodies, IN_FRAME)
    return bodies | (np.bincount(islands.ravel()) < _ISLAND)[islands]
