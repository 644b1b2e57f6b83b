"""The paper's task: from some frames, predict as many that follow them. Start at `task.py`."""
