"""Models of yes or no: which label they learn, and that their rows have both of its classes."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.models.preset import Preset
from stifel_factory.tasks.base.capabilities import Labelled, require
from stifel_factory.tasks.base.task import Task


def with_default_label(
    preset: Preset, values: Mapping[str, object], task: Task, rows: pa.Table
) -> Mapping[str, object]:
    """Add the rows' own label to the settings of a model that learns one and is not told which."""
    learns_a_label = isinstance(task, Labelled) and "label" in preset.settings.model_fields
    label = require(task, Labelled).default_label(rows.schema) if learns_a_label else None
    return {"label": label, **values} if label else values


def require_both_classes(task: Task, label: str, tables: Iterable[pa.Table], where: str) -> None:
    found: set[bool] = set()
    for table in tables:
        found.update(map(bool, np.unique(require(task, Labelled).targets(table, label))))
        if len(found) == 2:
            return
    if found:
        raise one_class_error(where, label, found.pop())


def one_class_error(where: str, label: str, value: bool) -> UsageError:
    return UsageError(
        f"{where} has only one class: {label} is {value} throughout. A classifier needs both, "
        "as `factory build hnd` gives."
    )
