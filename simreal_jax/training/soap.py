"""SOAP (Vyas et al., 2024): Adam along the principal axes of each matrix's gradients.

For a matrix with the gradient G, the axes are the eigenvectors A and B of the running means of GGᵀ
and GᵀG. Adam gets AᵀGB, and its step is turned back. Neighbouring points of a flow are strongly
correlated, which slows plain Adam. Along these axes the correlation is gone.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

Matrix = Float[Array, "rows columns"]

_MOMENTUM = 0.9
_FIRST_TURNS, _TURN_EVERY = 4, 40  # the axes are renewed in the first updates, and then this often
_LONGEST = 1024  # a longer side keeps its own axes, since finding others would cost too much

_product = functools.partial(jnp.matmul, precision="highest")


class Side(NamedTuple):
    """What is known of the rows, or of the columns."""

    gram: Float[Array, "n n"]
    axes: Float[Array, "n n"]


class Moments(NamedTuple):
    """Adam's two running means along the axes. A bias has no sides."""

    mean: Matrix
    square: Matrix
    rows: Side | None
    columns: Side | None


class SoapState(NamedTuple):
    """The number of updates so far, and the `Moments` of each weight."""

    updates: Array
    moments: Any


def scale_by_soap(beta2: float) -> optax.GradientTransformation:
    """An array with more than two axes counts as a matrix of its last axis and all others."""

    def init(params: Any) -> SoapState:
        return SoapState(jnp.zeros((), jnp.int32), jax.tree.map(_start, params))

    def update(gradient: Any, state: SoapState, params: Any = None) -> tuple[Any, SoapState]:
        def turned(_: Array, moments: Any) -> Any:
            return jax.tree.map(lambda _, each: _turned(each), gradient, moments)

        # A loop of 0 or 1 turns works in place, where a `cond` would copy the state in each update.
        is_due = (state.updates <= _FIRST_TURNS) | (state.updates % _TURN_EVERY == 0)
        moments = jax.lax.fori_loop(0, is_due.astype(jnp.int32), turned, state.moments)
        moments = jax.tree.map(functools.partial(_noted, beta2), gradient, moments)
        steps = jax.tree.map(functools.partial(_step, beta2, state.updates + 1), gradient, moments)
        return steps, SoapState(state.updates + 1, moments)

    return optax.GradientTransformation(init, update)


def _start(weight: Array) -> Moments:
    zeros = jnp.zeros_like(_as_matrix(weight))
    rows, columns = (
        Side(jnp.zeros((n, n)), jnp.eye(n)) if weight.ndim > 1 and n <= _LONGEST else None
        for n in zeros.shape
    )
    return Moments(zeros, zeros, rows, columns)


def _noted(beta2: float, gradient: Array, old: Moments) -> Moments:
    """The running means, with one more gradient."""

    def side(old: Side | None, g: Matrix) -> Side | None:
        return old and Side(beta2 * old.gram + (1 - beta2) * _product(g, g.T), old.axes)

    g = _as_matrix(gradient)
    z = _along_axes(g, old)
    mean = _MOMENTUM * old.mean + (1 - _MOMENTUM) * z
    square = beta2 * old.square + (1 - beta2) * z**2
    return Moments(mean, square, side(old.rows, g), side(old.columns, g.T))


def _step(beta2: float, count: Array, gradient: Array, now: Moments) -> Array:
    """Adam's step, with Nesterov's momentum."""
    ahead = _MOMENTUM * now.mean + (1 - _MOMENTUM) * _along_axes(_as_matrix(gradient), now)
    size = jnp.sqrt(now.square / (1 - beta2**count)) + 1e-8
    step = ahead / (1 - _MOMENTUM**count) / size
    left, right = now.rows and now.rows.axes, now.columns and now.columns.axes.T
    return _between(left, step, right).T.reshape(gradient.shape)


def _turned(old: Moments) -> Moments:
    """Moves the axes towards the eigenvectors by a power iteration. Adam's means follow them."""

    def side(old: Side) -> Side:
        # The shift keeps the axes that no gradient has reached, such as those of an absent field.
        shift = 1e-6 * old.gram.max() + 1e-30
        return Side(old.gram, jnp.linalg.qr(_product(old.gram, old.axes) / shift + old.axes)[0])

    rows, columns = old.rows and side(old.rows), old.columns and side(old.columns)
    left = _product(rows.axes.T, old.rows.axes) if rows and old.rows else None
    right = _product(old.columns.axes.T, columns.axes) if columns and old.columns else None
    left_squared, right_squared = jax.tree.map(jnp.square, (left, right))
    square = _between(left_squared, old.square, right_squared)
    return Moments(_between(left, old.mean, right), square, rows, columns)


def _along_axes(g: Matrix, known: Moments) -> Matrix:
    return _between(known.rows and known.rows.axes.T, g, known.columns and known.columns.axes)


def _between(left: Any, x: Matrix, right: Any) -> Matrix:
    """left @ x @ right, where None is the identity."""
    x = x if left is None else _product(left, x)
    return x if right is None else _product(x, right)


def _as_matrix(x: Array) -> Matrix:
    """The last axis, which is the shorter one, comes first. A CPU multiplies that form faster."""
    return x.reshape(-1, x.shape[-1] if x.ndim else 1).T
