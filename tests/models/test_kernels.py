"""Each fused kernel against its plain version, with the same dropout masks."""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from simreal_jax.config.specs import ModelSpec
from simreal_jax.models.kernels import attention, fused_attention, fused_mlp, hopper, mlp
from simreal_jax.models.networks.morph.blocks import Block
from tests.interpreter import interpreted
from tests.support import relative_error

SEEDS = np.uint32([[1, 2], [3, 4]])


@contextlib.contextmanager
def interpreted_by_jax():
    """Mosaic's own interpreter. It takes the two views of a tile for two tiles, so it gets one."""
    from jax._src.pallas.mosaic_gpu.interpret import interpret_pallas_call, params

    def tile(dtype, rows=hopper.TILE, columns=hopper.TILE):
        return hopper.plgpu.SMEM((rows, columns), dtype)

    with (
        params.force_gpu_interpret_mode(params.InterpretGPUParams(detect_races=True)),
        mock.patch.object(hopper, "tile", tile),
    ):
        yield
    assert not interpret_pallas_call.get_races().races_found


old_jax = pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="needs jax 0.12's interpreter")
no_gpu = pytest.mark.skipif("NVIDIA H" not in jax.devices()[0].device_kind, reason="needs an H100")
runners = pytest.mark.parametrize(
    ("runner", "dtype"),
    [
        (interpreted, "float32"),
        (interpreted, "bfloat16"),
        pytest.param(interpreted_by_jax, "bfloat16", marks=old_jax),
        pytest.param(contextlib.nullcontext, "bfloat16", marks=no_gpu, id="gpu"),
    ],
)


def assert_agree(fused, plain, x, weights, runner, dtype):
    """In bfloat16, `fused` may be no further from float32 than twice the plain one's rounding."""
    cotangent = np.random.default_rng(1).standard_normal(x.shape, np.float32)

    def outputs(function, dtype):
        def both(x, weights):
            y, backward = jax.vjp(lambda x, w: function(x.astype(dtype), w), x, weights)
            return jax.tree.leaves([y, backward(cotangent.astype(y.dtype))])

        return [np.float32(leaf) for leaf in jax.jit(both)(x, weights)]

    exact = outputs(plain, "float32")
    rounded = exact if dtype == "float32" else outputs(plain, dtype)
    with runner():
        found = outputs(fused, dtype)
    for ours, theirs, truth in zip(found, rounded, exact, strict=True):
        if truth.any():
            bound = 1e-5 if dtype == "float32" else max(2 * relative_error(theirs, truth), 2**-8)
            assert relative_error(ours, truth) < bound
        else:
            assert not ours.any()


def layer(rng, inputs, outputs):
    kernel = rng.standard_normal((inputs, outputs), np.float32) * inputs**-0.5
    return kernel, rng.standard_normal(outputs, np.float32)


@runners
@pytest.mark.parametrize(
    ("tokens", "axes", "rate"),
    [((20, 3), (1,), 0.1), ((2, 5, 11), (2, 3), 0.3), ((33, 2), (1, 2), 0)],
)
def test_fused_attention_is_plain_attention(runner, dtype, tokens, axes, rate):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, *tokens, 128), np.float32)
    weights = [[layer(rng, 128, 128) for _ in "qkvo"] for _ in axes]

    def version(module):
        def function(x, weights):
            layers = [
                attention.Axis(
                    axis, (q[0] / 8, q[1] / 8), k[0], v, o, SEEDS + axis if rate else None
                )
                for axis, (q, k, v, o) in zip(axes, weights, strict=True)
            ]
            return sum(module.attention(x, layers, 2, rate))

        return function

    assert_agree(version(fused_attention), version(attention), x, weights, runner, dtype)


@runners
@pytest.mark.parametrize(("tokens", "dim", "rate"), [((3, 47), 320, 0.1), ((5,), 64, 0)])
def test_the_fused_mlp_is_the_plain_mlp(runner, dtype, tokens, dim, rate):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, *tokens, dim), np.float32)

    def version(module):
        return lambda x, weights: module.mlp(x, *weights, SEEDS if rate else None, rate)

    weights = layer(rng, dim, 256), layer(rng, 256, dim)
    assert_agree(version(fused_mlp), version(mlp), x, weights, runner, dtype)


def test_a_fused_block_has_the_same_masks_and_leaves_a_long_axis_plain():
    spec, rng = ModelSpec(dim=64, heads=1, mlp_dim=128), np.random.default_rng(0)
    x = rng.standard_normal((2, 3, 1, 2, 65, 64), np.float32)
    weights = jax.jit(Block(spec, jnp.float32).init)(jax.random.key(0), x, None)

    def version(fused):
        return lambda x, weights: Block(spec, x.dtype, fused=fused).apply(weights, x, SEEDS)

    assert_agree(version(True), version(False), x, weights, interpreted, "float32")


def test_the_kernels_lower_for_a_gpu():
    block = Block(ModelSpec(), jnp.bfloat16, fused=True)
    x = jax.ShapeDtypeStruct((2, 20, 1, 16, 32, 256), np.float32)
    weights = jax.eval_shape(block.clone(fused=False).init, jax.random.key(0), x, None)
    gradient = jax.jit(jax.grad(lambda w, x: (block.apply(w, x, SEEDS) ** 2).sum()))
    text = gradient.trace(weights, x).lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("custom_call @mosaic_gpu") == 6
