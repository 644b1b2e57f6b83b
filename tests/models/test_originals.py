"""DPOT, Poseidon and Walrus against what their PyTorch originals computed with the same files."""

import dataclasses

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from simreal_jax.config.specs import ModelSpec
from simreal_jax.errors import UserError
from simreal_jax.models.architectures import build_network
from simreal_jax.models.network import initial_params
from simreal_jax.runs.torch_import import read_checkpoint
from tests.support import REFERENCE, jit_as_for_users, relative_error

SAVED = np.load(REFERENCE / "originals.npz")


@pytest.mark.parametrize(
    ("case", "file", "seeds"),
    [
        ("dpot", "dpot.pth", None),
        ("poseidon", "poseidon.bin", None),
        ("walrus", "walrus.pt", None),
        ("walrus-shifted", "walrus.pt", np.uint32([[6, 11]])),  # by −3 rows and 5 columns
    ],
)
def test_outputs_and_gradients_match(case, file, seeds):
    x, expected = SAVED[f"{case}/input"].astype("f4"), SAVED[f"{case}/output"]
    spec, params = read_checkpoint(REFERENCE / file, None, "uvp", x.shape[1])
    if spec.architecture == "walrus":
        spec = dataclasses.replace(spec, options=(*spec.options, "tokens=2"))
    network = build_network(spec, x.shape[1], 3, "float32")

    def forward(params, x):  # only Poseidon's original takes a lead time
        y = network.apply({"params": params}, x, (0, 1, 2), seeds)
        return y if case == "poseidon" else y[:, 0]

    def both(params, x):
        y, backward = jax.vjp(forward, params, x)
        return y, *backward(y)

    y, by_weights, by_input = jit_as_for_users(both)(params, x)
    weights = by_weights["block_1"]["mlp_in" if case == "poseidon" else "mlp_out"]["kernel"]
    theirs = SAVED[f"{case}/weight_gradient"].reshape(weights.T.shape)
    errors = [
        *map(relative_error, (by_input, weights.T), (SAVED[f"{case}/input_gradient"], theirs))
    ]
    assert relative_error(y, expected) < 1e-5 and max(errors) < 1e-4


def sizes(spec, fields):
    network = build_network(spec, 1, fields, "float32")
    shapes = jax.eval_shape(lambda: initial_params(network, 0, fields))
    return {path: x.size for path, x in flatten_dict(shapes, sep="/").items()}


@pytest.mark.parametrize(
    ("dim", "depth", "count"), [(384, 4, 20_774_444), (768, 8, 157_729_988), (1536, 8, 628_575_524)]
)
def test_poseidon_has_the_published_numbers_of_weights(dim, depth, count):
    found = sizes(ModelSpec(dim, 1, 24, mlp_dim=4 * dim, architecture="poseidon"), 4)
    blocks = sum(size for path, size in found.items() if path.startswith("block_"))
    assert sum(found.values()) + (depth - 1) * blocks == count


def test_walrus_has_the_published_number_of_weights_with_its_third_axis():
    ours = sizes(ModelSpec(1408, 1, 16, mlp_dim=5632, architecture="walrus"), 67)
    block = sum(size for path, size in ours.items() if path.startswith("block_"))
    # Its 67 fields include the marks. It has an encoder and a decoder for planes and for volumes.
    depths = {"fields": 8, "kernel": 4, "marks": 0, "scale": 1, "bias": 1}
    ends = sum(n * depths[p.split("/")[-1]] for p, n in ours.items() if not p.startswith("block_"))
    assert 40 * block + 2 * ends + 1 == 1_286_199_047


def test_dpot_says_how_many_frames_its_weights_need():
    with pytest.raises(UserError, match=r"config\.data\.frames=3"):
        read_checkpoint(REFERENCE / "dpot.pth", None, "uv", 4)
