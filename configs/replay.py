"""Replay: simulation, then the experiment with a little of the simulation's risk kept in."""

from ml_collections import ConfigDict

from simreal_jax import config


def get_config(words: str = "") -> ConfigDict:
    return config.get_config("replay", words)
