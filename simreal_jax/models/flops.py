"""The arithmetic that training MORPH cannot do without."""

import itertools
import math

from simreal_jax.config.specs import ModelSpec
from simreal_jax.models.embedding import convolution_widths


def training_flops(model: ModelSpec, frames: int, grid: tuple[int, ...], fields: int) -> float:
    """Useful FLOPs of one window's forward and backward pass: three times the forward matmuls.

    Recomputation, masked products and what folding the original's layers removes do not count.
    """
    dim, cells = model.dim, model.patch ** len(grid)
    axes = [frames, *(-(-n // model.patch) for n in grid)]
    widths = [1, *convolution_widths(model)[1:]]
    convolutions = cells * 3 ** len(grid) * sum(a * b for a, b in itertools.pairwise(widths))
    fusion = cells * model.conv_filters * (dim + model.field_heads)
    ends = fields * (convolutions + fusion + cells * dim) + dim**2
    attention = sum(4 * dim**2 + 2 * dim * length for length in axes) + dim**2
    block = attention + 2 * dim * model.mlp_dim
    return 6.0 * math.prod(axes) * (ends + model.depth * block)
