"""The hand-written backward passes, in both modes, and the precision of every matmul."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from simreal_jax.config.presets import ARCHITECTURES
from simreal_jax.config.specs import DataSpec, ModelSpec, RunSpec
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.models.derivatives import with_backward
from simreal_jax.models.layers import add_bias, linear, normalise
from simreal_jax.tasks import task_of
from tests.support import batch_of, jit_as_for_users, relative_error

NETWORKS = list(ARCHITECTURES)


def forecast_function(architecture, precision):
    """A function of (weights, u) with dropout on, and random values for both."""
    spec = ModelSpec(16, 1, 2, 2, 8, max_frames=3, max_patches=8, architecture=architecture)
    task = task_of(RunSpec(model=spec, data=DataSpec(frames=3), precision=precision))
    statistics = Statistics((Scale("u", 0, 1),))
    model = task.model(task.network(statistics), statistics)
    rng, seeds = np.random.default_rng(0), np.uint32([[1, 2]])
    shapes = task.shapes(statistics), np.empty((1, 3, 7, 10))
    size = 0.1 if architecture == "recurrent" else 0.3  # larger weights make its steps chaotic
    point = jax.tree.map(lambda x: np.float32(rng.normal(0, size, x.shape)), shapes)
    return lambda p, u: model(p, batch_of({"u": u}, seeds=seeds))["u"], point


@pytest.mark.parametrize("architecture", NETWORKS)
def test_the_tangent_is_the_slope_of_the_forecast(architecture):
    forecast, point = forecast_function(architecture, "float32")
    rng, step = np.random.default_rng(1), 1e-3
    direction = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.3, x.shape)), point)
    along = jax.jit(lambda t: jax.jvp(forecast, moved(point, direction, t), direction))
    slope = (along(step)[0] - along(-step)[0]) / (2 * step)
    assert relative_error(along(0.0)[1], slope) < 1e-2  # the error of the finite difference


def moved(point, direction, distance):
    return jax.tree.map(lambda x, d: x + distance * d, point, direction)


def test_a_backward_pass_serves_every_kind_of_derivative():
    def plain(x, n):
        return jnp.sin(x) * n

    ours = with_backward(
        lambda x, n: (plain(x, n), (x, n)), lambda s, g: (g * jnp.cos(s[0]) * s[1], None)
    )
    x, n = jnp.float32([0.3, -1.2, 2.0]), jnp.int32([1, 2, 3])
    for derivative in (
        jax.jacfwd,
        jax.jacrev,
        jax.hessian,
        lambda f: jax.jacfwd(jax.jacfwd(f)),
        lambda f: jax.jacrev(jax.jacfwd(f)),
        lambda f: jax.vmap(jax.grad(f)),
        lambda f: jax.grad(lambda x, n: jax.vmap(f)(x, n).sum()),
    ):
        np.testing.assert_allclose(derivative(ours)(x, n), derivative(plain)(x, n), rtol=1e-6)


@pytest.mark.parametrize(("inputs", "outputs"), [(24, 1024), (1024, 24), (24, 40)])
def test_a_linear_layers_gradients_match_numpy(inputs, outputs):
    rng = np.random.default_rng(0)
    x, kernel, bias, g = (
        rng.standard_normal(shape, np.float32)
        for shape in [(3, 5, inputs), (inputs, outputs), (outputs,), (3, 5, outputs)]
    )
    expected = g @ kernel.T, np.einsum("abi,abo->io", x, g), g.sum((0, 1))
    found = jit_as_for_users(lambda g, *point: jax.vjp(linear, *point)[1](g))(g, x, kernel, bias)
    for ours, theirs in zip(found, expected, strict=True):
        assert relative_error(ours, theirs) < 1e-5


def test_the_gradient_of_a_bias_keeps_the_digits_that_bfloat16_lacks():
    x, ones = jnp.zeros((1001, 2), jnp.bfloat16), jnp.ones((1001, 2), jnp.bfloat16)
    assert jax.vjp(add_bias, x, jnp.zeros(2))[1](ones)[1].tolist() == [1001, 1001]


@pytest.mark.parametrize("mean", [0, 30])
def test_a_norm_in_bfloat16_errs_only_by_its_rounding(mean):
    x, g = np.random.default_rng(0).standard_normal((2, 5, 256), np.float32)
    x, g = x + mean, jnp.asarray(g, jnp.bfloat16)
    y, backward = jax.vjp(lambda x: normalise(x, jnp.bfloat16), x)
    exact, exact_backward = jax.vjp(lambda x: jax.nn.standardize(x - mean), x)
    assert relative_error(np.float32(y), exact) < 2**-8
    assert relative_error(backward(g), exact_backward(np.float32(g))) < 2**-8


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("architecture", NETWORKS)
def test_an_accelerator_rounds_no_float32_matmul_and_no_long_sum(architecture, precision):
    forecast, point = forecast_function(architecture, precision)
    gradient = jax.jit(jax.grad(lambda *point: (forecast(*point) ** 2).sum()))
    text = jax.export.export(gradient, platforms=["cuda", "tpu"])(*point).mlir_module()
    matmuls = re.findall(r"dot_general(.*): \(tensor<(?:\d+x)*(\w+)>", text)
    found = {(dtype, "HIGHEST" in attributes) for attributes, dtype in matmuls}
    assert found == {("f32", True), *[("bf16", False)] * (precision == "bfloat16")}
    sums = re.findall(r"stablehlo.add across .*: \(tensor<(\S*)bf16>.* -> tensor<(\S*)bf16>", text)
    for sizes in sums:
        terms, results = (math.prod(map(int, size.split("x")[:-1])) for size in sizes)
        assert terms <= 4 * results  # the U-Net adds up pairs of neighbours


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="reads a program compiled for a CPU")
@pytest.mark.parametrize(("inputs", "outputs"), [(256, 64), (256, 1024)])
def test_a_cpu_multiplies_bfloat16_without_widening_it(inputs, outputs):
    def all_three(x, kernel, g):
        y, backward = jax.vjp(linear, x, kernel)
        return y, *backward(g)

    rng = np.random.default_rng(0)
    x, kernel, g = (
        jnp.asarray(rng.standard_normal(shape), jnp.bfloat16)
        for shape in [(512, inputs), (inputs, outputs), (512, outputs)]
    )
    compiled = jit_as_for_users(all_three).lower(x, kernel, g).compile()
    dtypes = dict(re.findall(r"(%\S+) = (\w+)\[", compiled.as_text()))
    pairs = re.findall(r" dot\((%\S+), (%\S+)\)", compiled.as_text())
    assert [(dtypes[a], dtypes[b]) for a, b in pairs] == [("bf16", "bf16")] * 3
    results, (x, kernel, g) = compiled(x, kernel, g), map(np.float64, (x, kernel, g))
    for ours, exact in zip(results, (x @ kernel, g @ kernel.T, x.T @ g), strict=True):
        assert relative_error(np.float32(ours), exact) < 2**-8  # one rounding, of the result
