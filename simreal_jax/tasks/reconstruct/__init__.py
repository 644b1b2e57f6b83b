"""The task of correcting the classical reconstruction of measured frames. Start at `task.py`."""
