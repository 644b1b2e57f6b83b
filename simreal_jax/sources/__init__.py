"""Where trajectories come from: one module per origin."""
