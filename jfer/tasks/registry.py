"""The tasks, by the values of the config key `task`."""

from jfer.config import DataSettings
from jfer.errors import JferError
from jfer.tasks.classes import Classes
from jfer.tasks.spotting import Spotting
from jfer.tasks.task import Task
from jfer.tasks.units import Units
from jfer.tasks.values import Values

DEFAULT_TASK: type[Task] = Classes
TASKS: dict[str, type[Task]] = {task.name: task for task in (Classes, Units, Values, Spotting)}


def task_named(name: str) -> type[Task]:
    """The task of that name."""
    if name not in TASKS:
        raise JferError(
            f"The config key 'task' cannot be '{name}'. The tasks are: {', '.join(TASKS)}."
        )
    return TASKS[name]


def refuse_other_tasks_keys(task: type[Task], settings: DataSettings) -> None:
    """Refuse a list of targets, such as `data.units`, that the task would ignore."""
    for other in TASKS.values():
        if other is not task and other.names_setting and getattr(settings, other.names_setting):
            raise JferError(
                f"data.{other.names_setting} is for task={other.name}, and this config has "
                f"task={task.name}. Set task={other.name}, or drop that key."
            )
