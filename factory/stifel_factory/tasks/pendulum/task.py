"""The task `pendulum`: from the state of a double pendulum to its energy."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from stifel_factory.core.errors import UsageError
from stifel_factory.core.limbs import to_float64
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.capabilities import Explainable, Interactive, Reported, Tabular
from stifel_factory.tasks.base.explanation import ExplainOptions, Explanation
from stifel_factory.tasks.base.grading import GradedReply, Prediction, ScoringContext
from stifel_factory.tasks.base.predictor import Inspectable, Predictor, Unscorable
from stifel_factory.tasks.base.report import Estimate, Metric, TaskFigure
from stifel_factory.tasks.base.scores import Json
from stifel_factory.tasks.base.task import Row, RowFault
from stifel_factory.tasks.pendulum.energy import COLUMNS, STATE, energy, format_fixed, read_fixed
from stifel_factory.tasks.pendulum.generator import Pendulum
from stifel_factory.tasks.pendulum.scores import EnergyAggregator, EnergyGrader, EnergyScores

_POINTS_SHOWN = 2000


class PendulumStates(Tabular):
    """The capability of a task whose inputs are a pendulum's state, and whose target a number."""

    inputs = STATE
    target = "energy"


class PendulumTask(PendulumStates, Explainable, Interactive, Reported):
    name = "pendulum"
    columns = COLUMNS
    generators = (Pendulum,)
    scores_type = EnergyScores

    def check(self, row: Row) -> bool | RowFault:
        # The generator works in float64, so at a near tie it may round the last place otherwise.
        is_close = abs((exact := _exact(row)) - read_fixed(row["energy"])) <= 1
        return is_close or RowFault(f"its energy must be {format_fixed(exact)}")

    def grader(self, context: ScoringContext) -> EnergyGrader:
        return EnergyGrader()

    def aggregator(self, context: ScoringContext) -> EnergyAggregator:
        return EnergyAggregator()

    def read_input(self, text: str) -> str:
        return format_fixed(read_fixed(text))

    def solve(self, inputs: Row, recipe: Recipe | None) -> Row:
        # A plugin's pendulum may have other masses, lengths and gravity.
        is_ours = recipe is None or recipe.generator == Pendulum.name
        return {**inputs, "energy": format_fixed(_exact(inputs))} if is_ours else inputs

    def prediction(self, row: Row, replies: Mapping[str, GradedReply]) -> Prediction:
        answer, exact = replies[self.target].answer, row.get("energy")
        lines = [f"model: {answer:.6f} J", f"exact: {exact} J" if exact else "exact: not known"]
        return Prediction({**row, "energy": answer, "exact": exact}, lines)

    def explain(self, predictor: Predictor, options: ExplainOptions) -> Explanation:
        insides = predictor.artifacts() if isinstance(predictor, Inspectable) else {}
        if not (formula := insides.get("formula")):
            raise UsageError(
                "There is no way to explain this model of the pendulum: only one from "
                "`factory train symbolic` has a formula."
            )
        return Explanation({"formula": formula}, [f"energy = {formula}"])

    def metrics(self, scales: Sequence[str]) -> dict[str, Metric]:
        return {
            "bias": Metric(lambda scores: Estimate(scores.bias), _joules),
            "mean absolute error": Metric(lambda scores: Estimate(scores.error), _joules),
            "mean prediction": Metric(lambda scores: Estimate(scores.mean_prediction), _joules),
        }

    def figures(self) -> dict[str, TaskFigure]:
        from stifel_factory.tasks.pendulum import figures  # matplotlib loads slowly

        return {"energy": TaskFigure(figures.energy, needs="a dataset")}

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
