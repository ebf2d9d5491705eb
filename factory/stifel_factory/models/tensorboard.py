"""A training's metrics as TensorBoard's event files."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stifel_factory.core.extras import require_extra

_AXES = ("step", "rows_seen")


class TensorBoard:
    """A writer that starts afresh at its first line, since a resumed training repeats them."""

    def __init__(self, model_folder: Path) -> None:
        self._writer_class = require_extra("tensorboard.summary", "tensorboard").Writer
        self._folder = model_folder / "tensorboard"
        self._writer: Any = None

    def __call__(self, metrics: Mapping[str, Any]) -> None:
        if self._writer is None:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._writer = self._writer_class(str(self._folder))
        step = next(metrics[axis] for axis in _AXES if axis in metrics)
        for name, value in metrics.items():
            if name not in _AXES and isinstance(value, int | float):
                self._writer.add_scalar(name, value, step)
        self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
