"""The files of a run: its manifest and checkpoints, and exports to .npz and to PyTorch."""
