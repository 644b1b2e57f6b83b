"""The sources of trajectories: a lab's files, arrays in memory, RealPDEBench and built-in flows."""
