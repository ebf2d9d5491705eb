"""`predict`: one typed input, or free samples."""

from collections.abc import Sequence
from typing import Any

from stifel_factory.core.errors import UsageError
from stifel_factory.models.training import ModelLike, load_model
from stifel_factory.scoring.predictor import THRESHOLD
from stifel_factory.scoring.rules import Rule
from stifel_factory.tasks import TASKS, pendulum
from stifel_factory.tasks.triples import LABELS


def predict(model: ModelLike, words: Sequence[str]) -> dict[str, Any]:
    """The model's answer for one typed input, beside the exact one."""
    predictor = load_model(model)
    task = TASKS[predictor.task or "triples"]
    if task.language:
        [answer], prompt = predictor([" ".join(words)]), task.read_input(" ".join(words))
        exact_value = task.language.spell(task.language.solve(prompt))
        return {
            "prompt": prompt,
            "answer": answer,
            "exact": exact_value,
            "right": answer == exact_value,
        }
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
