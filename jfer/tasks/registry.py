"""The tasks, by the values of the config key `task`."""

from jfer.errors import JferError
from jfer.tasks.classes import Classes
from jfer.tasks.task import Task

DEFAULT_TASK: type[Task] = Classes
TASKS: dict[str, type[Task]] = {task.name: task for task in (Classes,)}


def task_named(name: str) -> type[Task]:
    """The task of that name."""
    if name not in TASKS:
        raise JferError(
            f"The config key 'task' cannot be '{name}'. The tasks are: {', '.join(TASKS)}."
        )
    return TASKS[name]
