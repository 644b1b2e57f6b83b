"""A trained model applied to a recording, and the files that hold its forecasts."""
