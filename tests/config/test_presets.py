import copy
import runpy

import pytest

from simreal_jax.config import get_config
from simreal_jax.config.checking import check, override
from simreal_jax.config.specs import PROTOCOLS, flatten
from tests.support import ROOT


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", (48, 10, 1000, 2, 2e-3, 0.1, 0.0)),
        ("cylinder", (256, 20, 10_000, 6, 1e-4, 0.1, 0.1)),
        ("s, PAPER,Foil", (512, 20, 10_000, 3, 1e-4, 0.1, 0.1)),
        ("controlled_cylinder", (256, 10, 10_000, 6, 1e-4, 0.1, 0.1)),
        ("nano,fsi", (48, 20, 1000, 2, 2e-3, 0.5, 0.0)),
    ],
)
def test_words_give_the_papers_settings(words, expected):
    c = get_config("joint", words)
    training = c.steps, c.batch_size, c.learning_rate, c.augment.mask_probability
    assert (c.model.dim, c.data.frames, *training, c.model.dropout) == expected


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_config_file_gives_its_protocol(protocol):
    config = runpy.run_path(ROOT / "configs" / f"{protocol}.py")["get_config"]("S")
    assert (config.protocol, config.model.dim) == (protocol, 512)


def test_overrides_are_typed_and_the_position_table_follows_the_frames():
    config = get_config("joint")
    override(config, {"data.frames": "30", "data.test": "1, b c", "data.zero_fill": "True"})
    spec = check(config)
    assert (spec.model.max_frames, spec.data.test, spec.data.zero_fill) == (30, ("1", "b c"), True)


def test_every_key_is_documented():
    page = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert [
        key for key, _ in flatten(get_config("joint").to_dict()) if f"`{key}`" not in page
    ] == []


def test_the_simulations_weight_follows_the_protocol_until_it_is_set():
    config = copy.deepcopy(get_config("joint"))
    override(config, {"protocol": "replay"})
    assert check(config) == check(get_config("replay")) and config.sim_weight == 0.1
    config = get_config("joint")
    config.sim_weight, config.protocol = 1, "replay"
    assert check(config).sim_weight == 1
