import jax
import numpy as np
import pytest

from simreal_jax.config.specs import ModelSpec, RunSpec
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.models.architectures import build_model, parameter_shapes, sized, training_flops
from simreal_jax.models.networks.fno import Spectral
from simreal_jax.models.networks.stacked import Stencil
from simreal_jax.models.predictor import Forecaster
from simreal_jax.models.residual import around_last_frame
from tests.support import relative_error, waves

OTHERS = ["stacked", "unet", "fno"]
STATISTICS = Statistics(
    (Scale("u", 3, 2), Scale("v", 6, 0.5), Scale("p", -9, 4)), (Scale("Re", 1, 2),)
)


def forecaster(architecture, precision="float32"):
    model = ModelSpec(12, 1, 2, 2, 8, architecture=architecture, residual=True)
    return Forecaster(build_model(sized(model, 4, 4), precision), STATISTICS)


def random_weights(model):
    rng = np.random.default_rng(0)
    shapes = model.shapes(RunSpec().init)
    return jax.tree.map(lambda x: np.float32(rng.normal(0, 0.15, x.shape)), shapes)


@pytest.mark.parametrize("architecture", OTHERS)
def test_fields_have_identities_and_an_absent_one_is_a_withheld_one(architecture):
    model, re = forecaster(architecture), {"Re": np.float32([2])}
    params = random_weights(model)
    u, v = (x[None] for x in waves("uv", frames=4, grid=(7, 10)).values())
    both = model.forecast(params, {"u": u, "v": v}, re)
    assert both["u"].shape == u.shape

    swapped = model.forecast(params, {"u": (v - 6) * 4 + 3, "v": (u - 3) / 4 + 6}, re)
    assert relative_error((swapped["u"] - 3) / 2, (both["v"] - 6) * 2) > 0.05
    other_flow = model.forecast(params, {"u": u, "v": v}, {"Re": np.float32([5])})
    assert np.abs(other_flow["u"] - both["u"]).max() > 1e-3
    withheld = model.forecast(params, {"u": u, "v": v, "p": np.nan * u}, re)
    np.testing.assert_allclose(withheld["v"], both["v"], atol=1e-4)
    assert np.isfinite(withheld["p"]).all()


@pytest.mark.parametrize("architecture", OTHERS)
def test_gradients_lower_for_accelerators_in_bfloat16(architecture):
    model = forecaster(architecture, "bfloat16")
    inputs, re = {"u": np.zeros((1, 4, 7, 10), np.float32)}, {"Re": np.float32([2])}
    gradient = jax.jit(jax.grad(lambda p: model.standardised_forecast(p, inputs, re).sum()))
    exported = jax.export.export(gradient, platforms=["cuda", "tpu"])(random_weights(model))
    assert "bf16" in exported.mlir_module()


@pytest.mark.parametrize("architecture", OTHERS)
def test_useful_flops_are_near_the_compilers_count(architecture):
    spec = sized(ModelSpec(architecture=architecture, depth=2), 10, 3)
    x, network = jax.ShapeDtypeStruct((1, 10, 32, 64, 3), np.float32), build_model(spec, "float32")
    forward = jax.jit(lambda p, x: network.apply({"params": p}, x, [0, 1, 2]))
    counted = forward.lower(parameter_shapes(spec), x).cost_analysis()["flops"]
    assert 0.85 < training_flops(spec, 10, (32, 64), 3) / 3 / counted < 1.02


def test_the_residual_is_about_each_points_last_valid_value():
    x = np.float32([[1, 2, 4], [1, 2, np.nan], [np.nan] * 3]).T.reshape(1, 3, 3, 1, 1)
    seen = []
    y = around_last_frame(lambda z: seen.append(z) or np.ones_like(x), x)
    np.testing.assert_array_equal(y[0, :, :, 0, 0], [[5, 3, 1]] * 3)
    expected = [[-3, -2, 4], [-1, 0, 2], [np.nan, np.nan, 0]]
    np.testing.assert_array_equal(seen[0][0, :, :, 0, 0].T, expected)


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
