"""Sim→Exp, then weights part of the way back to the simulation's."""

from ml_collections import ConfigDict

from simreal_jax import config


def get_config(words: str = "") -> ConfigDict:
    return config.get_config("blend", words)
