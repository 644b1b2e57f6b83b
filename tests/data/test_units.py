import pytest

from simreal_jax.data.units import after_scaling, factor, spelled


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("m s-1", "m/s"),
        (" m s^-1 ", "m/s"),
        ("Millimeters / second", "mm/s"),
        ("µs", "us"),
        ("seconds since 2020-01-01", "s"),
        ("pa", "Pa"),
        ("px/frame", "px/frame"),
        ("diameters", "diameters"),
    ],
)
def test_spellings(text, unit):
    assert spelled(text) == unit


def test_only_known_units_of_one_kind_are_converted():
    assert factor("mm/s", "m/s") == pytest.approx(1e-3) and factor("bar", "kPa") == 100
    assert factor("px", "mm") == factor("s", "m") == factor(None, "m") == 1
    scaled = [after_scaling(*pair) for pair in [("mm/s", 1e-3), ("px", -1), ("m", 3), ("px", 2)]]
    assert scaled == ["m/s", "px", None, None]
