"""Hand-written backward passes that leave forward-mode derivatives working.

`jax.custom_vjp` makes `jax.jvp` raise, which rules out tangent-linear models. Here the tangent is a
linear operation whose transpose is the hand-written backward pass. `jax.grad` transposes it, and so
runs only that pass. `jax.jvp` evaluates it, by transposing that pass back.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Forward = Callable[..., tuple[Array, Any]]
Backward = Callable[[Any, Array], Sequence[Array | None]]


def with_backward(forward: Forward, backward: Backward) -> Callable[..., Array]:
    """The function `forward(*arrays)[0]`, with `backward` as its gradient.

    `forward` also returns a tree of the arrays to save. `backward(saved, cotangent)` returns the
    cotangent of each argument, and None for an argument of integers.
    """

    @jax.custom_jvp
    def function(*arrays: Array) -> Array:
        return forward(*arrays)[0]

    @function.defjvp
    def _(arrays: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        y, saved = forward(*arrays)
        leaves, tree = jax.tree.flatten(saved)
        real = [i for i, x in enumerate(arrays) if jnp.issubdtype(x.dtype, jnp.floating)]

        def transpose(leaves: Sequence[Array], cotangent: Array) -> list[Array | None]:
            cotangents = backward(jax.tree.unflatten(tree, leaves), cotangent)
            return [cotangents[i] for i in real]

        operands = *leaves, *(tangents[i] for i in real)
        return y, _tangent.bind(
            *operands, transpose=transpose, saved=len(leaves), like=jax.typeof(y)
        )

    return function


def _evaluate(*operands: Array, transpose: Callable, saved: int, like: Any) -> Array:
    linear = functools.partial(transpose, operands[:saved])
    return jax.vjp(linear, jnp.zeros(like.shape, like.dtype))[1](list(operands[saved:]))[0]


def _transpose(cotangent: Any, *operands: Any, transpose: Callable, saved: int, like: Any) -> list:
    cotangents = transpose(operands[:saved], ad.instantiate_zeros(cotangent))
    pairs = zip(operands[saved:], cotangents, strict=True)
    return [None] * saved + [g if ad.is_undefined_primal(x) else None for x, g in pairs]


def _differentiate(operands: Sequence[Array], tangents: Sequence[Any], **rule: Any) -> tuple:
    tangents = [ad.instantiate_zeros(tangent) for tangent in tangents]
    return jax.jvp(functools.partial(_evaluate, **rule), list(operands), tangents)


def _batch(operands: Sequence[Array], axes: Sequence[int | None], **rule: Any) -> tuple[Array, int]:
    return jax.vmap(functools.partial(_evaluate, **rule), tuple(axes))(*operands), 0


_tangent = Primitive("tangent")
_tangent.def_impl(_evaluate)
_tangent.def_abstract_eval(lambda *_, like, **__: like)
mlir.register_lowering(_tangent, mlir.lower_fun(_evaluate, multiple_results=False))
ad.primitive_transposes[_tangent] = _transpose
ad.primitive_jvps[_tangent] = _differentiate
batching.primitive_batchers[_tangent] = _batch
