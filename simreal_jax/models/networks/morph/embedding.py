"""From fields on a grid to one token per patch: convolutions, patches, field fusion, position."""

import functools
import itertools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax import Array
from jaxtyping import Float

from simreal_jax.config.specs import ModelSpec
from simreal_jax.errors import UserError
from simreal_jax.models.layers import Affine, Layer, fold, linear, stored, uniform

Volumes = Float[Array, "batch time fields components z y x"]
Cells = Float[Array, "*lead z y x channels"]
Patches = Float[Array, "*lead patches features"]  # the features are the channels of every cell

_STEM_CHANNELS = 8


def convolution_widths(spec: ModelSpec) -> list[int]:
    """The channels after the stem and after each convolution."""
    widths = [_STEM_CHANNELS]
    while widths[-1] < spec.conv_filters:
        widths.append(min(2 * widths[-1], spec.conv_filters))
    return [*widths, widths[-1]]


class Convolutions(nn.Module):
    """Convolves each frame of each field separately, and cuts the result into patches."""

    spec: ModelSpec

    @nn.compact
    def __call__(self, x: Cells, patch: tuple[int, ...]) -> Patches:
        spec, grid = self.spec, x.shape[-4:-1]
        stem = self.param(
            "stem", uniform(spec.max_components**-0.5), (spec.max_components, _STEM_CHANNELS)
        )
        # Along an axis of length 1, only a kernel's middle slice meets anything but padding.
        taps = tuple(slice(None) if n > 1 else slice(1, 2) for n in grid)
        kernels = [
            self.param(f"kernel_{i}", uniform((27 * wide) ** -0.5), (3, 3, 3, wide, wider))[taps]
            for i, (wide, wider) in enumerate(itertools.pairwise(convolution_widths(spec)))
        ]
        kernels[0] = jnp.einsum("cs,dhwso->dhwco", stem[: x.shape[-1]], kernels[0])
        # For one narrow layer on a plane, a whole patch at a time is far faster than each cell.
        if len(kernels) == 1 and 1 in grid:
            return _activate(_convolve(x, kernels[0], patch))
        for kernel in kernels:
            x = _activate(_convolve(x, kernel, (1, 1, 1))).reshape(*x.shape[:-1], -1)
        x = _cut(x, patch)
        return x.reshape(*x.shape[:-4], -1, x.shape[-1])


def _activate(x: Array) -> Array:
    return nn.leaky_relu(x, 0.2)


def _cut(x: Cells, patch: tuple[int, ...]) -> Float[Array, "*lead depth rows columns features"]:
    sizes = dict(zip("dhw", patch, strict=True))
    return rearrange(x, "... (D d) (H h) (W w) c -> ... D H W (d h w c)", **sizes)


def _convolve(x: Cells, kernel: Float[Array, "d h w in out"], patch: tuple[int, ...]) -> Patches:
    """A correlation with zero padding, whose result is cut into patches.

    It is one matmul from each patch and its neighbours to all of the patch's cells.
    """
    taps = kernel.shape[:3]
    reach = [-(-(p + t - 1) // p) for p, t in zip(patch, taps, strict=True)]
    padding = [(t // 2, (r - 1) * p - t // 2) for p, t, r in zip(patch, taps, reach, strict=True)]
    depth, height, width = (n // p for n, p in zip(x.shape[-4:-1], patch, strict=True))
    x = _cut(jnp.pad(x, [*[(0, 0)] * (x.ndim - 4), *padding, (0, 0)]), patch)
    near = [
        x[..., d : d + depth, h : h + height, w : w + width, :] for d, h, w in np.ndindex(*reach)
    ]
    # Along each axis: 1 where this tap of this output cell reads this cell of this neighbour.
    reads = [
        np.float32(np.arange(r * p).reshape(r, p, 1, 1) == np.arange(t)[:, None] + np.arange(p))
        for p, t, r in zip(patch, taps, reach, strict=True)
    ]
    matrix = jnp.einsum("dhwio,Aadx,Bbhy,Ccwz->ABCabcixyzo", kernel, *reads)
    x = jnp.concatenate([n.reshape(*x.shape[:-4], -1, x.shape[-1]) for n in near], -1)
    return linear(x, matrix.reshape(x.shape[-1], -1))


class Embedding(nn.Module):
    """Turns each patch of all fields into one token. The patch size must divide the grid."""

    spec: ModelSpec

    @nn.compact
    def __call__(self, x: Volumes, patch: tuple[int, ...]) -> Float[Array, "batch time patch dim"]:
        spec, cells = self.spec, math.prod(patch)
        # The batch stays first, or a CPU's flat matmuls would gather it from all devices.
        x = Convolutions(spec, name="convolutions")(jnp.moveaxis(x, (2, 3), (1, -1)), patch)

        # The original pads a patch's features with zeros to a full cube, so the later rows of its
        # projection are unused. It orders them (channel, cell). We reorder the rows, not the data.
        kernel, bias = Affine(spec.conv_filters * spec.patch**3, spec.dim, name="projection")()
        rows = kernel[: x.shape[-1]].reshape(spec.conv_filters, cells, spec.dim)
        projection = rows.swapaxes(0, 1).reshape(-1, spec.dim), bias
        return FieldFusion(spec.dim, spec.field_heads, name="fusion")(x, projection)


class FieldFusion(nn.Module):
    """One learned query attends over the fields at each patch."""

    dim: int
    heads: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch fields *lead features"], projection: Layer
    ) -> Float[Array, "batch *lead dim"]:
        """`projection` is the linear layer from a patch's features to `dim`."""
        dim, heads, zeros = self.dim, self.heads, nn.initializers.zeros
        packed = uniform(math.sqrt(6 / (4 * dim)))  # Xavier, on q, k and v as one (3·dim, dim)
        q, k, v = (Affine(dim, dim, packed, zeros, name=name)() for name in "qkv")
        output = Affine(dim, dim, bias_init=zeros, name="out")()
        query = linear(self.param("query", nn.initializers.normal(1.0), (dim,)), *q)

        # The query is constant, so each head's logit is a linear function of the features. Biases
        # add the same to every field's logit, and the softmax ignores them.
        to_logits = (k[0] * query).reshape(dim, heads, -1).sum(-1) / math.sqrt(dim // heads)
        # `stored` keeps a GPU from merging this matmul with that of the values.
        by_field = linear(stored(x), projection[0] @ to_logits).astype(jnp.float32)
        # The softmax goes field by field, since a CPU is slow to reduce along an early axis.
        logits = jnp.unstack(by_field, axis=1)
        largest = jax.lax.stop_gradient(functools.reduce(jnp.maximum, logits))
        powers = [jnp.exp(logit - largest) for logit in logits]
        total = sum(powers)
        weights = jnp.stack([power / total for power in powers], 1).astype(x.dtype)
        # The weights add up to one, so the values' bias can join the output's.
        kernel, bias = fold(projection, v)
        return linear(_weighted_sum(weights, linear(x, kernel)), output[0], linear(bias, *output))


@jax.jit
def _weighted_sum(
    weights: Float[Array, "batch fields *lead heads"],
    values: Float[Array, "batch fields *lead dim"],
) -> Float[Array, "batch *lead dim"]:
    """The sum over the fields, in which each head's features have that head's weight."""
    heads, width = weights.shape[-1], values.shape[-1] // weights.shape[-1]

    def by_matmul(weights: Array, values: Array) -> Array:
        weights = linear(weights, jnp.repeat(np.eye(heads, dtype=np.float32), width, 1))
        return functools.reduce(jnp.add, jnp.unstack(weights * values, axis=1))

    def by_broadcast(weights: Array, values: Array) -> Array:
        terms = weights.astype(jnp.float32)[..., None] * values.reshape(*weights.shape, width)
        return terms.sum(1).astype(values.dtype).reshape(values[:, 0].shape)

    # Elsewhere a matmul repeats the weights faster, but a GPU would write them all to memory.
    return jax.lax.platform_dependent(weights, values, cuda=by_broadcast, default=by_matmul)


def position_term(
    table: Float[Array, "max_frames max_patches dim"], frames: int, patches: int, method: str
) -> Float[Array, "frames patches dim"]:
    """Resamples the table of learned positions to this many frames and patches."""
    if method == "bilinear":
        return jax.image.resize(table, (frames, patches, table.shape[2]), "linear", antialias=True)
    if frames > len(table):
        raise UserError(
            f"This model's position table covers {len(table)} frame(s), and the input has "
            f"{frames}. Pass at most {len(table)}."
        )
    if table.shape[1] % patches == 0:  # slices, whose gradient needs no scatter
        groups = table[:frames].reshape(frames, patches, -1, table.shape[2])
        return groups[:, :, (groups.shape[2] - 1) // 2 : groups.shape[2] // 2 + 1].mean(2)
    last = table.shape[1] - 1
    centres = np.clip((np.arange(patches) + 0.5) * (last + 1) / patches - 0.5, 0, last)
    left = centres.astype(np.int32)
    share = (centres - left).astype(np.float32)[:, None]
    table = table[:frames]
    return table[:, left] * (1 - share) + table[:, np.minimum(left + 1, last)] * share
