"""Tasks: the one place that knows the right answer for each kind of row."""

from stifel_factory.tasks import arithmetic, boolean, pendulum, triples
from stifel_factory.tasks.base import Task

_CUSTOM = Task("custom", (), lambda row: True)

TASKS = {
    task.name: task
    for task in (triples.TASK, arithmetic.TASK, boolean.TASK, pendulum.TASK, _CUSTOM)
}
