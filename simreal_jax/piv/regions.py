"""Telling the fluid from bodies and shadows, by how often each point has a valid vector."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage

Velocity = Float[np.ndarray, "component time y x"]  # with NaN where a vector is invalid
Fluid = Bool[np.ndarray, "y x"]
Counts = Int[np.ndarray, "y x"]  # of the frames in which each point is valid

IN_FRAME = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])
_RARELY = 0.2  # a body is valid at most this often, relative to a well-seen point
_ALWAYS, _MOSTLY = 10, 30  # in fewer frames, an ordinary gap may always, or mostly, be in one place
_GAP_POINTS, _GAP_SHARE, _GAP_LENGTH = 12, 0.003, 12  # the largest such gap
_ISLAND = 9  # fewer connected points than this are stray vectors inside a body


def fluid_points(counts: Counts, frames: int) -> Fluid:
    """The points outside bodies and shadows, from the number of frames in which each is valid.

    A few frames cannot show which holes are permanent, so their small holes count as gaps.
    """
    if not counts.any():
        return counts > 0
    fluid = counts > _RARELY * np.percentile(counts[counts > 0], 90)
    has_no_gaps = frames > 1 and (counts[fluid] == frames).all()
    if frames < _MOSTLY and not has_no_gaps:
        holes, _ = ndimage.label(~fluid, np.ones((3, 3)))
        boxes = ndimage.find_objects(holes)
        lengths = np.array([0, *(max(holes[box].shape) for box in boxes)])
        small = np.bincount(holes.ravel()) <= max(_GAP_POINTS, _GAP_SHARE * fluid.size)
        small &= (frames < _ALWAYS) | (np.bincount(holes.ravel(), counts.ravel()) > 0)
        fluid |= (small & (lengths <= _GAP_LENGTH) & (lengths < max(fluid.shape)))[holes]
    regions, _ = ndimage.label(fluid)
    sizes = np.bincount(regions[fluid], minlength=1)
    return fluid & (sizes >= min(_ISLAND, sizes.max()))[regions]
