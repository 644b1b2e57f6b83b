"""The 3×3 convolution of the convolutional networks."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from einops import rearrange
from jax import Array
from jaxtyping import Float

from simreal_jax.models.derivatives import with_backward
from simreal_jax.models.layers import add_bias, linear, precision_of

Image = Float[Array, "batch y x channels"]


@jax.jit
def convolve(
    x: Image, kernel: Float[Array, "9*channels outputs"], bias: Float[Array, " outputs"]
) -> Float[Array, "batch y x outputs"]:
    """A linear layer on each point's 3×3 neighbours, in the dtype of `x`. Outside, they are 0."""

    def plain(x: Image, kernel: Array, bias: Array, function: Callable = _convolution) -> Array:
        square = kernel.astype(x.dtype).reshape(3, 3, x.shape[-1], -1)
        return add_bias(function(x, square), bias)

    def on_cpu(x: Image, kernel: Array, bias: Array) -> Array:
        if x.dtype != jnp.float32:  # only a matmul uses a CPU's bfloat16 instructions
            return linear(_neighbourhoods(x), kernel, bias)
        return plain(x, kernel, bias, _cpu_convolution)

    return jax.lax.platform_dependent(x, kernel, bias, cpu=on_cpu, default=plain)


def _convolution(x: Image, kernel: Float[Array, "y x channels outputs"]) -> Array:
    axes = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), [(1, 1), (1, 1)], dimension_numbers=axes, precision=precision_of(x)
    )


def _cpu_backward(saved: tuple[Image, Array], g: Image) -> tuple[Image, Array]:
    """Inside a loop, a CPU is ten times slower unless each convolution has the channels last."""
    x, kernel = saved
    d_x = _convolution(g, rearrange(kernel[::-1, ::-1], "y x i o -> y x o i"))
    d_kernel = _convolution(rearrange(x, "b y x i -> i y x b"), rearrange(g, "b y x o -> y x b o"))
    return d_x, rearrange(d_kernel, "i y x o -> y x i o")


_cpu_convolution = with_backward(lambda *pair: (_convolution(*pair), pair), _cpu_backward)


def _neighbourhoods(x: Image) -> Float[Array, "batch y x 9*channels"]:
    _, rows, columns, _ = x.shape
    wide = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    near = [wide[:, i : i + rows, j : j + columns] for i in range(3) for j in range(3)]
    return jnp.concatenate(near, -1)
