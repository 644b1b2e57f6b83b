"""The networks, their layers and kernels, and the forecaster that wraps a network."""
