"""Which models the fused kernels cover."""

from simreal_jax.config.specs import ModelSpec

TILE = 64  # the rows of a tensor core's product, and the width of a head in every size from Ti up


def covers(spec: ModelSpec) -> bool:
    """Whether a head is one tile wide, and the MLP is a whole number of pairs of tiles."""
    return spec.dim == spec.heads * TILE and spec.mlp_dim % (2 * TILE) == 0
