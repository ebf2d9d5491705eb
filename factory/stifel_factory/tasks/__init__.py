"""A package a task. Each owns its columns, check, generators, answers, scores and suites."""

from stifel_factory.tasks.arithmetic.task import ArithmeticTask
from stifel_factory.tasks.base.registry import register_built_in
from stifel_factory.tasks.base.task import TASKS, Task
from stifel_factory.tasks.boolean.task import BooleanTask
from stifel_factory.tasks.imported import IMPORTED
from stifel_factory.tasks.mixture import MIXTURES
from stifel_factory.tasks.pendulum.task import PendulumTask
from stifel_factory.tasks.text.task import TextTask
from stifel_factory.tasks.triples.task import TriplesTask

# Typed inputs go to the first that recognises them, so text, which takes any, comes late.
for _kind in (TriplesTask, PendulumTask, ArithmeticTask, BooleanTask, TextTask, Task):
    TASKS[_kind.name] = _kind()
    register_built_in(*_kind.generators)
register_built_in(*IMPORTED.values(), *MIXTURES.values())
