"""What a run learns to do. `base.py` defines a task, and each package here is one.

The other modules work for any task: they find a run's data, load its weights and score it.
"""

from simreal_jax.config.plugins import import_named
from simreal_jax.config.presets import TASKS
from simreal_jax.config.specs import RunSpec
from simreal_jax.errors import UserError, unknown
from simreal_jax.tasks.base import Baseline, Task

__all__ = ["Baseline", "Task", "task_of"]


def task_of(spec: RunSpec) -> Task:
    """The task that `data.task` names, with the run's settings."""
    if (name := spec.data.task) in TASKS:
        name = f"simreal_jax.tasks.{name}.task:{TASKS[name]}"
    elif ":" not in name:
        raise unknown("data.task", name, [*TASKS, "your own as module:Name"])
    if not (isinstance(kind := import_named(name), type) and issubclass(kind, Task)):
        raise UserError(f"{name} cannot be used. A task must subclass simreal_jax.tasks.Task.")
    return kind(spec)
