"""The task `pendulum`: from a state to its energy."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.core.limbs import to_float64
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.explanation import ExplainOptions, Explanation
from stifel_factory.tasks.base.predictor import Predictor, Unscorable
from stifel_factory.tasks.base.replies import Reading
from stifel_factory.tasks.base.scores import Json, Metric
from stifel_factory.tasks.base.task import Prediction, Row, RowFault, ScoringContext, Task
from stifel_factory.tasks.imported import is_import
from stifel_factory.tasks.pendulum.energy import COLUMNS, STATE, energy, format_fixed, read_fixed
from stifel_factory.tasks.pendulum.generator import Pendulum
from stifel_factory.tasks.pendulum.scores import EnergyScorer

_POINTS_SHOWN = 2000


class PendulumTask(Task):
    name = "pendulum"
    columns = COLUMNS
    inputs = STATE
    target = "energy"
    generators = (Pendulum,)
    views = ("energy", "explain")

    def check(self, row: Row) -> bool | RowFault:
        # The generator works in float64, so at a near tie it may round the last place otherwise.
        is_close = abs((exact := _exact(row)) - read_fixed(row["energy"])) <= 1
        return is_close or RowFault(f"its energy must be {format_fixed(exact)}")

    def read_input(self, text: str) -> str:
        return format_fixed(read_fixed(text))

    def prediction(
        self,
        inputs: Mapping[str, str],
        answers: Mapping[str, Any],
        recipe: Recipe | None,
        reading: Reading | None,
    ) -> Prediction:
        # A plugin's pendulum may have other masses, lengths and gravity.
        is_ours = recipe is None or recipe.generator == Pendulum.name or is_import(recipe)
        answer, exact = answers[self.target], format_fixed(_exact(inputs)) if is_ours else None
        lines = [f"model: {answer:.6f} J", f"exact: {exact} J" if exact else "exact: not known"]
        return Prediction({**inputs, "energy": answer, "exact": exact}, lines)

    def explain(self, predictor: Predictor, options: ExplainOptions) -> Explanation:
        if not (formula := predictor.artifacts().get("formula")):
            raise UsageError(
                "There is no way to explain this model of the pendulum: only one from "
                "`factory train symbolic` has a formula."
            )
        return Explanation({"formula": formula}, [f"energy = {formula}"])

    def scorer(self, context: ScoringContext) -> EnergyScorer:
        return EnergyScorer()

    def metrics(self, scales: Sequence[str]) -> dict[str, Metric]:
        names = ("bias", "mean_absolute_error", "mean_prediction")
        return {name.replace("_", " "): Metric((name,), _joules) for name in names}

    def artifacts(self, predictor: Predictor, rows: pa.Table) -> Json:
        rows = rows.slice(0, _POINTS_SHOWN)
        true, predicted = to_float64(rows["energy"]), predictor.answer(rows.select(STATE))
        scorable = [not isinstance(answer, Unscorable) for answer in predicted]
        points = {"true": true[scorable].tolist(), "predicted": predicted[scorable].tolist()}
        return {"energy": points}


def _exact(state: Row) -> int:
    return energy(*(read_fixed(state[name]) for name in STATE))


def _joules(value: float) -> str:
    formatted = f"{value:.1e}" if 0 < abs(value) < 0.01 else f"{value:z,.2f}"
    return f"{formatted} J".replace("-", "−")
