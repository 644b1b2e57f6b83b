import dataclasses

import pytest

from simreal_jax.config import checking, get_config
from simreal_jax.config.stages import stages_of
from simreal_jax.training.sharing import shared_stages


def spec(protocol, words="", **keys):
    config = get_config(protocol, words)
    checking.override(config, {key.replace("__", "."): str(v) for key, v in keys.items()})
    return checking.check(config)


def test_stages_take_a_length_and_a_weight_and_repeats_are_numbered():
    text = "Sim, joint:50:0.2, joint::3, exp:7, blend, joint"
    stages = stages_of(spec("staged", stages=text, steps=9, sim_weight=2))
    assert tuple(stage[:3] for stage in stages) == (
        ("sim", 9, {"sim": 1}),
        ("joint", 50, {"sim": 0.2, "exp": 1}),
        ("joint2", 9, {"sim": 3, "exp": 1}),
        ("exp", 7, {"exp": 1}),
        ("blend", 1, {}),
        ("joint3", 9, {"sim": 2, "exp": 1}),
    )
    assert stages_of(spec("replay"))[1].weights == {"sim": 0.1, "exp": 1}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["staged"], "--config.stages="),
        (["joint", "--config.stages=sim"], "protocol staged"),
        (["staged", "--config.stages=sim,jiont"], "Did you mean 'joint'"),
        (["staged", "--config.stages=sim,blend"], "two stages before"),
        *(
            (["staged", f"--config.stages={text}"], "Cannot read the stage")
            for text in ("sim:0", "sim:ten", "exp:5:2", "joint:5:nan", "joint:5:-1", "blend:3")
        ),
        (["joint", "--config.init.level=1"], "init.source"),
        (["joint", "--config.data.exp_fraction=50"], "at most 1"),
        (["joint:unet,fno"], "Keep one"),
    ],
)
def test_a_bad_setting_says_what_to_write(refused, arguments, cause):
    assert cause in refused("train", *arguments)


def test_runs_share_only_the_stages_that_are_the_same_computation():
    first, tuned = spec("sim_only"), spec("sim_to_exp")
    assert shared_stages(first, spec("replay", data__exp_fraction=0.5)) == 1
    assert shared_stages(tuned, spec("blend", blend=0.2)) == 2
    assert shared_stages(spec("replay", sim_weight=1), spec("sim_joint_exp")) == 2
    assert shared_stages(spec("replay"), spec("sim_joint_exp")) == 0
    assert shared_stages(tuned, spec("blend", data__exp_fraction=0.5)) == 0
    assert shared_stages(first, dataclasses.replace(tuned, seed=1)) == 0
    assert shared_stages(first, spec("sim_to_exp", "tuned")) == 0
