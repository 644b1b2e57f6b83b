"""Metrics, balanced scores, and scoring a checkpoint."""
