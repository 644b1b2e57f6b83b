"""Your own sequence of stages; this one ends with a short fine-tuning."""

from ml_collections import ConfigDict

from simreal_jax import config


def get_config(words: str = "") -> ConfigDict:
    c = config.get_config("staged", words)
    c.stages = ("sim", "joint:500:0.3", "exp:100")  # KIND[:UPDATES[:SIM_WEIGHT]]
    return c
