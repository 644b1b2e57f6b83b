"""The networks, MORPH's PyTorch checkpoints, and the predictor around a network."""
