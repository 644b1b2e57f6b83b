import flax.linen as nn
import jax
import jax.extend
import numpy as np
import pytest
import scipy.special

from simreal_jax.config.specs import DataSpec, ModelSpec, RunSpec
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.models.architectures import build_network
from simreal_jax.models.network import Network, initial_params
from simreal_jax.models.networks.fno import Spectral
from simreal_jax.models.networks.stacked import Stencil
from simreal_jax.models.networks.vit import Block
from simreal_jax.models.wrappers import Residual
from simreal_jax.tasks import task_of
from tests.support import batch_of, relative_error, waves

OTHERS = ["stacked", "unet", "fno", "vit", "dpot", "poseidon", "walrus", "recurrent"]
STATISTICS = Statistics(
    (Scale("u", 3, 2), Scale("v", 6, 0.5), Scale("p", -9, 4)), (Scale("Re", 1, 2),)
)


def forecaster(architecture):
    """A function of (weights, inputs, parameters), and random weights for it."""
    spec = ModelSpec(16, 1, 2, 2, 8, architecture=architecture, residual=True)
    task = task_of(RunSpec(model=spec, data=DataSpec(frames=4)))
    model, rng = task.model(task.network(STATISTICS), STATISTICS), np.random.default_rng(0)
    params = jax.tree.map(
        lambda x: np.float32(rng.normal(0, 0.15, x.shape)), task.shapes(STATISTICS)
    )
    return jax.jit(lambda p, inputs, re: model(p, batch_of(inputs, parameters=re))), params


@pytest.mark.parametrize("architecture", OTHERS)
def test_fields_have_identities_and_an_absent_one_is_a_withheld_one(architecture):
    (forecast, params), re = forecaster(architecture), {"Re": np.float32([2])}
    u, v = (x[None] for x in waves("uv", frames=4, grid=(7, 10)).values())
    both = forecast(params, {"u": u, "v": v}, re)
    assert both["u"].shape == u.shape

    swapped = forecast(params, {"u": (v - 6) * 4 + 3, "v": (u - 3) / 4 + 6}, re)
    assert relative_error((swapped["u"] - 3) / 2, (both["v"] - 6) * 2) > 0.05
    other_flow = forecast(params, {"u": u, "v": v}, {"Re": np.float32([5])})
    assert np.abs(other_flow["u"] - both["u"]).max() > 1e-3
    withheld = forecast(params, {"u": u, "v": v, "p": np.nan * u}, re)
    np.testing.assert_allclose(withheld["v"], both["v"], atol=1e-4)
    assert np.isfinite(withheld["p"]).all()


def complex_multiplications(jaxpr):
    total = sum(map(complex_multiplications, jax.extend.core.subjaxprs(jaxpr)))
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general" and equation.outvars[0].aval.dtype.kind == "c":
            (summed, _), _ = equation.params["dimension_numbers"]
            terms = np.prod([equation.invars[0].aval.shape[axis] for axis in summed])
            total += terms * equation.outvars[0].aval.size
    return total


@pytest.mark.parametrize("architecture", ["stacked", "unet", "fno", "vit", "dpot", "recurrent"])
def test_model_flops_are_near_the_compilers_count(architecture):
    network = build_network(ModelSpec(architecture=architecture, depth=2), 10, 3, "float32")
    # XLA leaves out a convolution's taps beyond the edge. On a large grid they are few.
    grid = (256, 256) if network.is_convolutional else (32, 64)
    x = jax.ShapeDtypeStruct((1, 10, *grid, 3), np.float32)
    forward = jax.jit(lambda p, x: network.apply({"params": p}, x, [0, 1, 2]))
    shapes = jax.eval_shape(lambda: initial_params(network, 0))
    counted = forward.lower(shapes, x).cost_analysis()["flops"]
    # XLA counts a complex multiply-add as 2 FLOPs, and it takes 8.
    counted += 6 * complex_multiplications(forward.trace(shapes, x).jaxpr.jaxpr)
    assert 0.85 < 2 * network.multiplications(10, grid, 3) / counted < 1.02


def test_a_network_that_gives_no_cost_gets_the_compilers():
    class Pointwise(Network):
        @nn.compact
        def __call__(self, x, slots, seeds=None):
            return nn.Dense(1)(nn.Dense(50)(nn.Dense(100)(x[..., None])))[..., 0]

    expected = 10 * 32 * 64 * 3 * (100 + 100 * 50 + 50)
    assert Pointwise().multiplications(10, (32, 64), 3) == pytest.approx(expected, rel=0.03)


def test_a_vit_block_is_the_textbook_one():
    rng, block = np.random.default_rng(0), Block(ModelSpec(8, 1, 2, mlp_dim=12), "float32")
    x = rng.standard_normal((5, 8), np.float32)
    shapes = jax.eval_shape(block.init, jax.random.key(0), x[None], None)["params"]
    p = jax.tree.map(lambda like: np.float32(rng.normal(0, 0.4, like.shape)), shapes)

    def dense(x, layer):
        return x @ layer["kernel"] + layer["bias"]

    def norm(x, layer):
        centred = x - x.mean(1, keepdims=True)
        return centred / np.sqrt(x.var(1, keepdims=True) + 1e-5) * layer["scale"] + layer["bias"]

    y = norm(x, p["attention_norm"])
    q, k, v = (dense(y, p["attention"][name]).reshape(5, 2, 4).swapaxes(0, 1) for name in "qkv")
    y = x + dense(np.hstack(scipy.special.softmax(q @ k.mT / 2, -1) @ v), p["attention"]["out"])
    hidden = dense(norm(y, p["mlp_norm"]), p["mlp_in"])
    expected = y + dense(hidden * scipy.special.ndtr(hidden), p["mlp_out"])
    assert relative_error(jax.jit(block.apply)({"params": p}, x[None], None)[0], expected) < 1e-5


def test_the_residual_is_about_each_points_last_valid_value():
    x, seen = np.float32([[1, 2, 4], [1, 2, np.nan], [np.nan] * 3]).T.reshape(1, 3, 3, 1), []

    def ones(_, batch):
        seen.append(batch.inputs["u"])
        return {"u": np.ones_like(x)}

    y = Residual(ones)(None, batch_of({"u": x}))["u"]
    np.testing.assert_array_equal(y[0, :, :, 0], [[5, 3, 1]] * 3)
    expected = [[-3, -2, 4], [-1, 0, 2], [np.nan, np.nan, 0]]
    np.testing.assert_array_equal(seen[0][0, :, :, 0].T, expected)


def test_the_fourier_layer_is_a_product_in_the_spectrum_of_the_padded_field():
    rng, modes = np.random.default_rng(0), 3
    x, kernel = rng.normal(size=(1, 8, 16, 2)), rng.normal(size=(2, 5, 3, 2, 2))
    rows = np.arange(1 - modes, modes)
    spectrum, mixed = np.fft.ifft2(x[0], (9, 18), (0, 1)) * 9 * 18, np.zeros((9, 18, 2), complex)
    weights = kernel[0] + 1j * kernel[1]
    mixed[rows, :modes] = np.einsum("klc,klcd->kld", spectrum[rows, :modes], weights)
    expected = np.fft.fft2(mixed, axes=(0, 1)).real[:8, :16] / (8 * 16)
    ours = jax.jit(Spectral(modes).apply)({"params": {"kernel": kernel}}, x)
    assert relative_error(ours[0], expected) < 1e-5


def test_the_stencil_can_carry_a_pattern_downstream():
    x = np.random.default_rng(0).normal(size=(1, 5, 6, 1, 2))
    kernel = np.zeros((2, 5, 2, 2), np.float32)
    kernel[1, 3, 1, 0] = 1  # slot 1: from the neighbour at lower x, last frame, to the first
    variables = {"params": {"kernel": kernel.reshape(2, 10, 2)}}
    y = Stencil(ModelSpec(max_fields=2)).apply(variables, x, [1])
    np.testing.assert_allclose(y[:, :, 1:, :, 0], x[:, :, :-1, :, 1], rtol=1e-6)
    assert not y[..., 1].any()
