"""Forecasting the change from the last frame, so that a network's zero is persistence."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array


def around_last_frame(network: Callable[[Array], Array], x: Array) -> Array:
    """(B, T, H, W, F), standardised and with NaN where invalid → the next frames.

    The network sees the last frame, and each earlier one as its difference from that. A point's
    last frame is its last valid one, and its field's mean if it has none.
    """
    valid, frame = jnp.isfinite(x), jnp.arange(x.shape[1])[:, None, None, None]
    newest = jnp.where(valid, frame, -1).max(1, keepdims=True)
    last = jnp.where(frame == newest, x, 0).sum(1, keepdims=True)
    return last + network(jnp.where(frame == x.shape[1] - 1, last, x - last))
