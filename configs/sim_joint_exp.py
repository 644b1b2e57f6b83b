"""Simulation, then Joint, then the experiment alone."""

from ml_collections import ConfigDict

from simreal_jax import config


def get_config(words: str = "") -> ConfigDict:
    return config.get_config("sim_joint_exp", words)
