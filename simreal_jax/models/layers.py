"""The pieces that layers share: PyTorch's initial values, matmuls and norms."""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike
from jaxtyping import Float

from simreal_jax.models.derivatives import with_backward

Params = dict[str, Any]
Kernel = Float[Array, "inputs outputs"]
Bias = Float[Array, " outputs"]
Layer = tuple[Kernel, Bias]

_WIDE = 1024  # from this width on, a CPU uses `_cpu_matmul` for float32 too


def uniform(bound: float) -> Initializer:
    """An initialiser that draws uniformly from ±bound."""

    def init(key: Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None) -> Array:
        return jax.random.uniform(key, (math.prod(shape),), dtype, -bound, bound).reshape(shape)

    return init


class Affine(nn.Module):
    """The kernel and bias of a linear layer, which the caller applies.

    Returning the weights lets callers slice them and fold consecutive layers into one. Both start
    uniform in ±1/√inputs unless other initialisers are given.
    """

    inputs: int
    outputs: int
    kernel_init: Initializer | None = None
    bias_init: Initializer | None = None

    @nn.compact
    def __call__(self) -> Layer:
        default = uniform(self.inputs**-0.5)
        kernel = self.param("kernel", self.kernel_init or default, (self.inputs, self.outputs))
        return kernel, self.param("bias", self.bias_init or default, (self.outputs,))


def without_bias(module: nn.Module, name: str, x: Array, outputs: int, gain: float = 1) -> Array:
    """Applies a linear layer that has only a kernel. `gain` scales its initial values."""
    assert module.scope
    shape, start = (x.shape[-1], outputs), uniform(gain * x.shape[-1] ** -0.5)
    return linear(x, module.scope.push(name).param("kernel", start, shape))


def precision_of(x: Array) -> str:
    """The precision for a matmul of `x`. Accelerators round float32 operands unless told not to."""
    return "highest" if x.dtype == jnp.float32 else "default"


@jax.jit
def linear(
    x: Float[Array, "... inputs"], kernel: Kernel, bias: Bias | None = None
) -> Float[Array, "... outputs"]:
    """`x @ kernel + bias`, in the dtype of `x`."""

    def whole(x: Array, kernel: Array, bias: Array | None) -> Array:
        y = jnp.matmul(x, kernel.astype(x.dtype), precision=precision_of(x))
        return y if bias is None else add_bias(y, bias)

    def flat(x: Array, kernel: Array, bias: Array | None) -> Array:
        rows = x.reshape(-1, x.shape[-1])
        if x.dtype == jnp.float32 and max(kernel.shape) < _WIDE:
            return whole(rows, kernel, bias).reshape(*x.shape[:-1], -1)
        # The bias is added in float32, since a CPU sums its gradient 60 times slower in bfloat16.
        y = _cpu_matmul(rows, kernel.astype(jnp.float32))
        return (y if bias is None else y + bias).astype(x.dtype).reshape(*x.shape[:-1], -1)

    # On a CPU the gradient is a quarter faster on a flat matrix. A TPU does not need flattening.
    return jax.lax.platform_dependent(x, kernel, bias, cpu=flat, default=whole)


def add_bias(x: Float[Array, "... outputs"], bias: Bias) -> Float[Array, "... outputs"]:
    """`x + bias` in the dtype of `x`. The gradient of the bias is summed in float32."""

    def backward(_: None, g: Array) -> tuple[Array, Array]:
        # This changes no value. Without it, XLA would store `g` in float32 for the sum.
        g_again = jax.lax.reduce_precision(g, (kind := jnp.finfo(g.dtype)).nexp, kind.nmant)
        return g, g_again.sum(range(g.ndim - 1), jnp.float32).astype(bias.dtype)

    if x.dtype == jnp.float32:
        return x + bias
    return with_backward(lambda x, bias: (x + bias.astype(x.dtype), None), backward)(x, bias)


@jax.jit
def stored(x: Array) -> Array:
    """`x` itself. A GPU writes it and its gradient to memory once, as they are.

    Otherwise XLA may compute them again from several arrays, or keep them in a wider dtype.
    """
    return jax.lax.platform_dependent(x, cuda=jax.lax.optimization_barrier, default=lambda x: x)


def with_stored_gradient(x: Array) -> Array:
    """Like `stored`, but only for the gradient."""
    return with_backward(lambda x: (x, None), lambda _, g: [stored(g)])(x)


def wide_product(a: Array, b: Array) -> Array:
    """`a @ b` in float32, since only then XLA uses a CPU's bfloat16 instructions."""
    b = b.astype(a.dtype)
    return jnp.matmul(a, b, precision=precision_of(a), preferred_element_type=jnp.float32)


def transposed(x: Array) -> Array:
    """A copy of `x.mT` that XLA cannot fold into the next matmul, because it has another shape."""
    rows = x.size // x.shape[-2]
    shape = (-1,) if rows % 2 else (2, -1, x.shape[-2])  # a flat copy is six times slower
    return jax.lax.optimization_barrier(x.mT.reshape(shape)).reshape(x.mT.shape)


def _cpu_backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    """XLA's faster matmul, which is also the one for bfloat16, takes no transposed operand."""
    x, kernel = saved
    g, kernel = g.astype(x.dtype), kernel.astype(x.dtype)
    if len(x) < min(kernel.shape):  # then copies of the rows cost less than one of the kernel
        d_x = jax.lax.optimization_barrier(wide_product(kernel, transposed(g))).T
        return d_x.astype(x.dtype), wide_product(transposed(x), g)
    d_x = wide_product(g, transposed(kernel)).astype(x.dtype)
    if x.shape[1] <= g.shape[1]:  # copy the narrow side
        return d_x, wide_product(transposed(x), g)
    return d_x, jax.lax.optimization_barrier(wide_product(transposed(g), x)).T


_cpu_matmul = with_backward(lambda *pair: (wide_product(*pair), pair), _cpu_backward)


def product(a: Float[Array, "*lead i j"], b: Float[Array, "*lead j k"]) -> Array:
    """`a @ b` in float32. It and its gradients multiply in the dtype of `a`."""

    def backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
        (a, b), g = saved, g.astype(saved[0].dtype)
        return wide_product(g, b.mT).astype(a.dtype), wide_product(a.mT, g).astype(b.dtype)

    return with_backward(lambda *pair: (wide_product(*pair), pair), backward)(a, b)


def fold(first: Layer, second: Layer) -> Layer:
    """The single linear layer that equals `first` followed by `second`."""
    return first[0] @ second[0], first[1] @ second[0] + second[1]


class Norm(nn.Module):
    """A LayerNorm's scale and bias, to apply after `normalise` or to pass to `fold_norm`."""

    dim: int

    @nn.compact
    def __call__(self) -> tuple[Array, Array]:
        scale = self.param("scale", nn.initializers.ones, (self.dim,))
        return scale, self.param("bias", nn.initializers.zeros, (self.dim,))


def fold_norm(norm: tuple[Array, Array], layer: Layer) -> Layer:
    """The single linear layer that equals the norm's scale and bias followed by `layer`."""
    return norm[0][:, None] * layer[0], norm[1] @ layer[0] + layer[1]


def gelu(x: Array) -> Array:
    """The exact GELU. `jax.nn.gelu` goes through erfc, which costs a CPU three times as much."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


@functools.partial(jax.jit, static_argnums=0)
def _by_rows(function: Callable[..., Any], *arrays: Array) -> Any:
    """Calls a function of the last axis. A CPU reduces a flat matrix up to four times as fast."""

    def flat(*arrays: Array) -> Any:  # without the barriers, XLA would restore the axes
        rows = jax.lax.optimization_barrier([x.reshape(-1, x.shape[-1]) for x in arrays])
        results = jax.lax.optimization_barrier(function(*rows))
        return jax.tree.map(lambda y: y.reshape(*arrays[0].shape[:-1], -1), results)

    return jax.lax.platform_dependent(*arrays, cpu=flat, default=function)


def apart(x: Array) -> Array:
    """Float32 `x` itself. A CPU is slow if XLA merges a reduction with its neighbours."""
    return jax.lax.reduce_precision(x, 8, 23)


def row_sums(x: Array) -> Array:
    """The sums of float32 values along the last axis, which is kept."""
    return apart(apart(x.reshape(-1, x.shape[-1])).sum(-1)).reshape(*x.shape[:-1], 1)


def _normalise(x: Array) -> tuple[Array, Array]:
    centred = x - x.mean(-1, keepdims=True)
    gain = jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
    return centred * gain, gain


def _normalise_to_bfloat16(x: Array) -> tuple[Array, Array]:
    """Takes both sums in one pass. That costs digits, but far fewer than the result's rounding."""
    mean, square = (stored(each.mean(-1, keepdims=True)) for each in (x, x**2))
    gain = jax.lax.rsqrt(jnp.maximum(square - mean**2, 0) + 1e-5)
    return stored(((x - mean) * gain).astype(jnp.bfloat16)), gain


def _normalise_backward(y: Array, gain: Array, g: Array) -> Array:
    y, g = y.astype(gain.dtype), g.astype(gain.dtype)
    return gain * (g - g.mean(-1, keepdims=True) - y * (g * y).mean(-1, keepdims=True))


def normalise(x: Array, dtype: DTypeLike = jnp.float32) -> Array:
    """Scales the last axis of float32 values to zero mean and unit variance, as PyTorch does.

    The result has this `dtype`, and the backward pass keeps it in place of `x`.
    """

    def forward(x: Array) -> tuple[Array, tuple[Array, Array]]:
        y, gain = _by_rows(_normalise if jnp.dtype(dtype) == x.dtype else _normalise_to_bfloat16, x)
        return y, (y, gain)

    return with_backward(forward, lambda saved, g: [_by_rows(_normalise_backward, *saved, g)])(x)


def layer_norm(x: Array, name: str) -> Array:
    """`normalise` in float32, and then the scale and bias of a `Norm` of this name."""
    scale, bias = Norm(x.shape[-1], name=name)()
    return normalise(x.astype(jnp.float32)) * scale + bias


def _softmax(x: Array) -> tuple[Array, Array]:
    y = nn.softmax(x.astype(jnp.float32)).astype(x.dtype)
    return y, y


def _softmax_backward(y: Array, cotangent: Array) -> Array:
    p, g = y.astype(jnp.float32), cotangent.astype(jnp.float32)
    return (p * (g - (p * g).sum(-1, keepdims=True))).astype(y.dtype)


def softmax(x: Array) -> Array:
    """The softmax along the last axis, computed in float32 and returned in the dtype of `x`."""
    return with_backward(_softmax, lambda y, g: [_by_rows(_softmax_backward, y, g)])(x)
