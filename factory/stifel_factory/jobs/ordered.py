"""The runner's workers."""

from stifel_factory.jobs.dispatch import Workers
from stifel_factory.jobs.runner import open_workers

__all__ = ["Workers", "open_workers"]
