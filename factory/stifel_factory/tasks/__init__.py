"""Tasks: the one place that knows the right answer for each kind of row."""

from stifel_factory.tasks import triples
from stifel_factory.tasks.base import Task

_CUSTOM = Task("custom", (), lambda row: True)

TASKS = {task.name: task for task in (triples.TASK, _CUSTOM)}
