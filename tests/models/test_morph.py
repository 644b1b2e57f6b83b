import math
import types

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import simreal_jax
from simreal_jax.config import get_config
from simreal_jax.config.checking import check
from simreal_jax.config.specs import ModelSpec
from simreal_jax.models.architectures import build_network
from simreal_jax.models.dropout import Dropout
from simreal_jax.models.network import initial_params
from simreal_jax.models.networks.morph import Morph
from simreal_jax.models.networks.morph.embedding import position_term
from simreal_jax.runs.torch_import import convert
from tests.support import REFERENCE, jit_as_for_users, relative_error

RELEASED = {"patch": 8, "max_components": 3, "max_fields": 3, "max_patches": 4096, "max_frames": 1}


@pytest.fixture(scope="module")
def sequence():
    module, params = simreal_jax.from_torch(REFERENCE / "sequence.pth", heads=2, field_heads=4)
    return module, {"params": params}, np.load(REFERENCE / "sequence_cases.npz")


@pytest.mark.parametrize(
    ("size", "layout", "count"),
    [
        ("Ti", {}, 17_528_776),
        ("S", {}, 48_161_736),
        ("Ti", RELEASED, 9_864_408),
        ("S", RELEASED, 32_829_656),
        ("M", RELEASED, 125_602_008),
        ("L", {**RELEASED, "max_frames": 16}, 483_293_400),
    ],
)
def test_parameter_counts_are_the_published_ones(size, layout, count):
    spec = ModelSpec(**{**get_config("joint", size).model.to_dict(), **layout})
    shapes = jax.eval_shape(lambda: initial_params(Morph(spec), 0))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == count


@pytest.mark.parametrize("domain", ["sim", "exp"])
def test_sequence_matches_the_original(sequence, domain):
    module, variables, cases = sequence
    prediction = jit_as_for_users(module.apply)(variables, cases[f"{domain}_input"])
    assert relative_error(prediction, cases[f"{domain}_prediction"]) < 1e-5


@pytest.mark.parametrize("case", ["line", "plane", "volume"])
def test_foundation_layout_matches_the_original(case):
    module, params = simreal_jax.from_torch(REFERENCE / "foundation.pth", heads=2, field_heads=4)
    cases = np.load(REFERENCE / "foundation_cases.npz")
    prediction = jax.jit(module.apply)({"params": params}, cases[f"{case}_input"])
    assert relative_error(prediction[:, -1], cases[f"{case}_next_frame"]) < 1e-5


def test_merged_lora_wide_convolutions_and_bilinear_positions_match_the_original():
    spec = ModelSpec(16, 1, 2, 4, 32, 4, 16, 2, 2, 6, 40, "bilinear")
    params = convert(np.load(REFERENCE / "adapted_weights.npz"))
    cases = np.load(REFERENCE / "adapted_cases.npz")
    prediction = jax.jit(Morph(spec).apply)({"params": params}, cases["plane_input"])
    assert relative_error(prediction[:, -1], cases["plane_next_frame"]) < 1e-5


def test_bfloat16_is_close_to_float32_but_not_equal(sequence):
    module, variables, cases = sequence
    prediction = jax.jit(Morph(module.spec, "bfloat16").apply)(variables, cases["sim_input"])
    assert prediction.dtype == np.float32
    assert 1e-4 < relative_error(prediction, cases["sim_prediction"]) < 2e-2


@pytest.mark.parametrize(
    ("platform", "capability", "precision"),
    [
        ("cpu", None, "float32"),
        ("tpu", None, "bfloat16"),
        ("gpu", "7.0", "float32"),  # V100
        ("gpu", "7.5", "float32"),  # T4
        ("gpu", "8.0", "bfloat16"),  # A100
        ("gpu", "12.0", "bfloat16"),  # RTX 5090
        ("gpu", "gfx90a", "bfloat16"),  # AMD MI250
    ],
)
def test_default_precision_follows_the_device(monkeypatch, platform, capability, precision):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert build_network(ModelSpec(), 20, 3).precision == precision
    assert build_network(ModelSpec(), 20, 3, "bfloat16").precision == "bfloat16"


def test_an_odd_grid_is_padded_with_zeros_and_cropped(sequence):
    module, variables, cases = sequence
    padded = cases["sim_input"].copy()
    padded[:, :, 9:], padded[:, :, :, 18:] = 0, 0
    whole, cropped = (jax.jit(module.apply)(variables, x) for x in (padded, padded[:, :, :9, :18]))
    np.testing.assert_allclose(cropped, whole[:, :, :9, :18], atol=1e-5)


def test_slots_pick_the_decoded_fields(sequence):
    module, variables, cases = sequence
    picked = jax.jit(lambda x: module.apply(variables, x, [2, 0]))(cases["sim_input"])
    assert relative_error(picked, cases["sim_prediction"][..., [2, 0]]) < 1e-5


@pytest.mark.parametrize(
    ("shape", "message"),
    [((4, 8, 8, 2), "Expected"), ((1, 4, 8, 8, 6), "5 fields"), ((1, 9, 8, 8, 2), "4 frame")],
)
def test_an_input_that_cannot_fit_is_explained(sequence, shape, message):
    module, variables, _ = sequence
    with pytest.raises(simreal_jax.UserError, match=message):
        jax.eval_shape(module.apply, variables, np.zeros(shape, np.float32))


def test_the_gradient_compiles_and_runs_at_the_papers_width_and_grid():
    """jax 0.10.2 has crashed here, on layouts that narrower models survive."""
    model = Morph(ModelSpec(depth=1))
    shapes = jax.eval_shape(lambda: initial_params(model, 0))
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: 0.05 * rng.standard_normal(leaf.shape, np.float32), shapes)
    x, seeds = rng.standard_normal((1, 20, 64, 128, 3), np.float32), np.ones((1, 2), np.uint32)
    loss = jit_as_for_users(
        jax.grad(lambda p, x: (model.apply({"params": p}, x, seeds=seeds) ** 2).mean())
    )
    stem = loss(params, x)["embedding"]["convolutions"]["stem"]
    assert np.isfinite(stem).all() and stem.any()


def test_initial_values_follow_pytorch():
    spec = check(get_config("joint", "nano")).model
    params = flatten_dict(initial_params(Morph(spec), 0), sep="/")
    bounds = {
        "embedding/convolutions/kernel_0": (8 * 27) ** -0.5,
        "embedding/projection/kernel": (8 * 4**3) ** -0.5,
        "embedding/fusion/k/kernel": math.sqrt(6 / (48 + 3 * 48)),
        "embedding/fusion/out/kernel": 48**-0.5,
        "block_1/attention_t/q/kernel": 48**-0.5,
        "block_0/mlp_out/kernel": 192**-0.5,
        "decoder/bias": 48**-0.5,
    }
    for name, bound in bounds.items():
        assert 0.98 * bound < np.abs(params[name]).max() <= bound, name
        assert params[name].std() == pytest.approx(bound / math.sqrt(3), rel=0.05), name
    assert params["position"].std() == pytest.approx(1, rel=0.01)
    assert not any(params[f"embedding/fusion/{n}/bias"].any() for n in ("q", "k", "v", "out"))


def test_dropout_keeps_the_mean_and_its_masks_are_independent():
    class Twice(nn.Module):
        def setup(self):
            self.first, self.second = Dropout(0.1), Dropout(0.1)

        def __call__(self, x, seeds):
            return self.first(x, seeds), self.second(x, seeds)

    seeds = np.random.default_rng(0).integers(2**32, size=(3, 2), dtype=np.uint32)
    first, second = map(np.asarray, Twice().apply({}, np.ones((3, 2**18)), seeds))
    np.testing.assert_allclose(np.unique(first), [0, 1 / 0.9], rtol=1e-6)
    np.testing.assert_allclose(first.mean(1), 1, atol=3e-3)
    lagged = [np.roll(first[0], lag) for lag in (1, 2, 16, 256, 1024, 65536)]
    correlation = np.corrcoef([*first, *second, *lagged])
    assert np.abs(correlation - np.eye(len(correlation))).max() < 0.01  # five standard errors


def test_a_windows_dropout_does_not_depend_on_its_batch(sequence):
    module, variables, cases = sequence
    x, seeds = cases["sim_input"], np.array([[1, 2], [3, 4]], np.uint32)
    dropped = jax.jit(lambda x, seeds: module.apply(variables, x, seeds=seeds))
    together = dropped(x, seeds)
    assert relative_error(together, cases["sim_prediction"]) > 0.05
    np.testing.assert_allclose(dropped(x[1:], seeds[1:]), together[1:], atol=1e-5)


def test_the_backward_pass_regenerates_the_forward_passes_mask():
    seeds, x = np.array([[5, 6]], np.uint32), np.full((1, 7, 9), 3.0, np.float32)
    y, backward = jax.vjp(lambda x: Dropout(0.5).apply({}, x, seeds, jax.numpy.square), x)
    assert set(np.unique(y)) == {0, 18}
    np.testing.assert_array_equal(backward(np.ones_like(x))[0], np.where(y, 12, 0))


@pytest.mark.parametrize("patches", [3, 4, 5, 12, 24, 30])
def test_positions_are_interpolated_between_half_pixel_centres(patches):
    table = np.random.default_rng(0).standard_normal((2, 12, 1), np.float32)
    expected = np.interp((np.arange(patches) + 0.5) * 12 / patches - 0.5, range(12), table[0, :, 0])
    np.testing.assert_allclose(
        position_term(table, 1, patches, "linear")[0, :, 0], expected, atol=1e-6
    )
