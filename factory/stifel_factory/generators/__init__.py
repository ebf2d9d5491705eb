"""Generators turn a recipe and a range into an Arrow table. They do no I/O."""

from stifel_factory.generators import stifel as stifel
