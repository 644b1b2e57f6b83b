"""Forecasts that need no network, which a model has to beat, and their ensemble."""
