"""`evaluate` and `predict`: any model, on a dataset, on the suites by scale, or on typed input."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.core.files import PathLike
from stifel_factory.core.progress import Progress, log
from stifel_factory.core.ranges import RowRange, parse_number
from stifel_factory.dataset import Dataset
from stifel_factory.generators.attacks.catalogue import expand
from stifel_factory.models.training import ModelLike, load_model
from stifel_factory.scoring.metrics import Scores, score
from stifel_factory.scoring.predictor import THRESHOLD, Predictor, require_label
from stifel_factory.scoring.rules import Rule
from stifel_factory.scoring.suite import ROWS_AN_ATTACK, numbers_at, suite
from stifel_factory.shards.digest import content_digest
from stifel_factory.tasks import TASKS, pendulum
from stifel_factory.tasks.triples import LABELS

_BATCH_ROWS = 10_000


def evaluate(
    model: ModelLike,
    data: PathLike | None = None,
    *,
    split: str | None = None,
    scale: str | int | Iterable[str | int] | None = None,
    attacks: str | None = None,
    label: str = LABELS[0],
    rows: int | None = None,
    scale_of_c: bool = False,
) -> Scores:
    """Score a model on the dataset `data`, or on the fixed suite of each `scale`."""
    if (data is None) == (scale is None):
        raise UsageError("Give a dataset or --scale, and not both.")
    if data is not None and (attacks or rows or scale_of_c):
        raise UsageError("--attacks, --rows and --scale-of-c go with --scale, not with a dataset.")
    if scale is not None and split:
        raise UsageError("--split goes with a dataset, not with --scale.")
    predictor, label = load_model(model), require_label(label)
    if predictor.task == "triples" and predictor.label not in (None, label):
        log.info("The model learned %s, and is scored against %s.", predictor.label, label)
    if data is not None:
        return _on_dataset(predictor, Dataset(data), split, label)
    _require_task(predictor, "triples")
    names = str(scale).split(",") if isinstance(scale, str | int) else map(str, scale or ())
    ranges = {name.strip(): numbers_at(parse_number(name), scale_of_c) for name in names}
    codes, rows = expand(attacks or "all"), ROWS_AN_ATTACK if rows is None else rows
    return {
        "scales": {
            name: _at_scale(predictor, name, numbers, codes, rows, label)
            for name, numbers in ranges.items()
        }
    }


def predict(model: ModelLike, words: Sequence[str]) -> dict[str, Any]:
    """The model's answer for one typed input, beside the exact one."""
    predictor = load_model(model)
    task = TASKS[predictor.task or "triples"]
    words = words if len(words) == len(task.inputs) else " ".join(words).replace(",", " ").split()
    if len(words) != len(task.inputs):
        raise UsageError(f"This model takes {len(task.inputs)} numbers: {' '.join(task.inputs)}.")
    columns = [[word.rstrip(",")] for word in words]
    labels = [predictor.label] if predictor.label else LABELS
    answers = [predictor(*columns, label=label)[0] for label in labels]
    inputs = {n: task.read_input(word) for n, [word] in zip(task.inputs, columns, strict=True)}
    if task is pendulum.TASK:
        exact = pendulum.energy(*map(pendulum.read_fixed, inputs.values()))
        return {**inputs, "energy": answers[0], "exact": pendulum.spell_fixed(exact)}
    verdicts = {
        label: {
            "probability": probability,
            "answer": probability >= THRESHOLD,
            "exact": bool(Rule("rule:exact")(*columns, label=label)[0]),
        }
        for label, probability in zip(labels, answers, strict=True)
    }
    return {**inputs, **verdicts}


def _on_dataset(predictor: Predictor, dataset: Dataset, split: str | None, label: str) -> Scores:
    _require_task(predictor, dataset.task.name)
    with Progress("eval", dataset.rows) as progress:
        scores = score(predictor, _batches(dataset.tables(split), progress), dataset.task, label)
    return scores | {"digest": dataset.digest}


def _at_scale(
    predictor: Predictor, name: str, numbers: RowRange, codes: Sequence[str], rows: int, label: str
) -> Scores:
    table, task = suite(numbers, codes, rows), TASKS["triples"]
    with Progress(f"eval {name}", table.num_rows) as progress:
        scores = score(predictor, _batches([table], progress), task, label)
    absent = {code: {"accuracy": None, "rows": 0, "distinct": 0} for code in codes}
    shortcut = score(Rule("rule:gap"), [table], task, label)
    return scores | {
        "groups": absent | scores["groups"],
        "suites": {suite_name: _mean_over(scores, suite_name) for suite_name in ("paper", "gap")},
        "rule_gap_balanced_accuracy": shortcut["balanced_accuracy"],
        "n": str(numbers),
        "digest": content_digest(table),
    }


def _mean_over(scores: Scores, suite_name: str) -> float | None:
    """The mean accuracy on a suite's attacks, as far as they were scored."""
    found = [scores["groups"][c]["accuracy"] for c in expand(suite_name) if c in scores["groups"]]
    return sum(found) / len(found) if found else None


def _batches(tables: Iterable[pa.Table], progress: Progress) -> Iterator[pa.Table]:
    for table in tables:
        for start in range(0, table.num_rows, _BATCH_ROWS):
            yield (batch := table.slice(start, _BATCH_ROWS))
            progress.advance(batch.num_rows)


def _require_task(predictor: Predictor, task: str) -> None:
    if predictor.task not in (None, task):
        raise UsageError(f"The model is for {predictor.task} data, and this is {task} data.")
