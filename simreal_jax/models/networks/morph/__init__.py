"""MORPH (Rautela et al., arXiv:2509.21670), the network of the Sim+Real paper."""

from simreal_jax.models.networks.morph.network import Morph

__all__ = ["Morph"]
