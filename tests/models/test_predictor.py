import jax
import numpy as np
import pytest

import simreal_jax
from simreal_jax.config.specs import DataSpec, RunSpec
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.inference.predictor import Predictor
from simreal_jax.runs.fitted import Fitted
from simreal_jax.runs.manifest import Manifest
from simreal_jax.runs.weights import Weights
from tests.support import REFERENCE, waves

SCALES = (Scale("u", 3, 2), Scale("v", 6, 0.5), Scale("p", -9, 4))
WINDOW = waves("uvp", frames=4)


@pytest.fixture(scope="module")
def network():
    return simreal_jax.from_torch(REFERENCE / "sequence.pth", heads=2, field_heads=4)


def predictor(network, parameters=(), zero_fill=False, fields="uvp"):
    spec = RunSpec("sim_only", model=network[0].spec, data=DataSpec(frames=4, zero_fill=zero_fill))
    fitted = Fitted(Statistics(SCALES, parameters))
    return Predictor(Weights(Manifest(spec, {"sim": tuple(fields)}, {}), 1, network[1], fitted))


def by_hand(network, planes):
    """u, v and p in physical units, from standardised planes."""
    x = np.stack(planes, -1)[None]
    y = jax.jit(lambda x: network[0].apply({"params": network[1]}, x, [0, 1, 2]))(x)[0]
    return {s.name: y[..., i] * s.std + s.mean for i, s in enumerate(SCALES)}


def test_fields_keep_their_slots_and_units_in_any_order(network):
    forecast = predictor(network)({"p": WINDOW["p"], "u": WINDOW["u"]})
    expected = by_hand(network, [(WINDOW["u"] - 3) / 2, (WINDOW["p"] + 9) / 4])
    assert set(forecast) == {"u", "p"}
    for name, values in forecast.items():
        np.testing.assert_allclose(values, expected[name], atol=1e-4)


def test_a_parameter_is_a_constant_input_that_is_not_predicted(network):
    model = predictor(network, parameters=(Scale("Re", 100, 50),))
    forecast = model({"u": WINDOW["u"]}, parameters={"Re": 250})
    expected = by_hand(network, [(WINDOW["u"] - 3) / 2, np.full_like(WINDOW["u"], 3)])
    assert list(forecast) == ["u"]
    np.testing.assert_allclose(forecast["u"], expected["u"], atol=1e-4)
    with pytest.raises(simreal_jax.UserError, match="Re"):
        model(WINDOW)


def test_zero_fill_feeds_physical_zeros_for_an_absent_field(network):
    measured = {"u": WINDOW["u"], "v": WINDOW["v"]}
    filled = predictor(network, zero_fill=True)(measured)
    explicit = predictor(network)({**measured, "p": 0 * WINDOW["p"]})
    assert list(filled) == ["u", "v"]
    np.testing.assert_allclose(filled["v"], explicit["v"], atol=1e-5)


def test_invalid_and_masked_values_enter_as_the_mean(network):
    gaps = WINDOW["u"] > 4
    expected = predictor(network)({"u": np.where(gaps, 3, WINDOW["u"])})["u"]
    for u in (np.where(gaps, np.nan, WINDOW["u"]), np.ma.array(WINDOW["u"], mask=gaps)):
        np.testing.assert_array_equal(predictor(network)({"u": u}, fill=True)["u"], expected)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"U": WINDOW["u"]}, "Did you mean 'u'"),
        ({"u": WINDOW["u"][:3]}, r"\(4, H, W\).*u \(3, 8, 12\)"),
        ({"u": WINDOW["u"], "v": WINDOW["v"][:, 1:]}, "one shape"),
        ({"p": WINDOW["p"]}, "any of u, v"),
    ],
)
def test_bad_input_says_what_was_expected(network, fields, message):
    with pytest.raises(simreal_jax.UserError, match=message):
        predictor(network, fields="uv")(fields)
