"""The task `triples`: say whether a label holds of (a, b, c)."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from stifel_factory.core.errors import UsageError, shorten
from stifel_factory.core.limbs import Floats
from stifel_factory.core.ranges import require_readable_length
from stifel_factory.core.recipe import Recipe
from stifel_factory.tasks.base.explanation import ExplainOptions, Explanation
from stifel_factory.tasks.base.formatting import three_places
from stifel_factory.tasks.base.predictor import Answers, Predictor
from stifel_factory.tasks.base.replies import Reading
from stifel_factory.tasks.base.scores import Json, Metric
from stifel_factory.tasks.base.suites import Suite, SuiteRequest
from stifel_factory.tasks.base.task import Prediction, Row, RowFault, ScoringContext, Task
from stifel_factory.tasks.triples.definitions import (
    LABELS,
    LAWS,
    SIDES,
    THRESHOLD,
    is_stifel,
    truth_of,
)
from stifel_factory.tasks.triples.euclid import Euclid
from stifel_factory.tasks.triples.features import features
from stifel_factory.tasks.triples.hnd import Hnd
from stifel_factory.tasks.triples.importer import TriplesImporter
from stifel_factory.tasks.triples.reading import QUESTIONS, read_yes_or_no
from stifel_factory.tasks.triples.rules import RULES
from stifel_factory.tasks.triples.scores import TripleScorer
from stifel_factory.tasks.triples.stifel import Stifel
from stifel_factory.tasks.triples.suites import suites_by_scale

_SPELLED = {True: "yes", False: "no", None: "not known"}


class TriplesTask(Task):
    name = "triples"
    importer = TriplesImporter
    columns = inputs = SIDES
    target = LABELS[0]
    labels = LABELS
    generators = (Stifel, Hnd, Euclid)
    rules = RULES
    has_scales = True
    views = ("attacks", "explain")

    def check(self, row: Row) -> bool | RowFault:
        """Check the task's own labels. A plugin's further labels are for its own check."""
        a, b, c = int(row["a"]), int(row["b"]), int(row["c"])
        if bool not in map(type, row.values()):
            return is_stifel(a, b, c) or RowFault("a row without labels must be a Stifel triple")
        for label, law in LAWS.items():
            if label in row and row[label] != law(a, b, c):
                return RowFault(f"its {label} must be {law(a, b, c)}")
        return True

    def targets(self, batch: pa.Table, label: str | None) -> Floats:
        return truth_of(batch, label or self.target).astype(np.float64)

    def features(self, batch: pa.Table, kind: str) -> dict[str, Floats]:
        return features(batch, kind)

    def read_input(self, text: str) -> str:
        require_readable_length(len(text))
        if not (match := re.fullmatch(r"\+?0*([1-9][0-9]*)", text.strip())):
            raise ValueError(f"{shorten(text)!r} is not a positive whole number written in digits")
        return match[1]

    def read_returned(self, returned: list[Any]) -> Answers:
        answers = super().read_returned(returned)
        if not ((answers >= 0) & (answers <= 1)).all():
            raise ValueError("it must give probabilities from 0 to 1, not logits")
        return answers

    def template(self, inputs: Row, label: str | None, chat: bool) -> str:
        if (question := QUESTIONS.get(label or self.target)) is None:
            raise UsageError(f"Word the question for {label} yourself, with --template.")
        asked = f"Let a = {{a}}, b = {{b}} and c = {{c}}. {question} Answer yes or no."
        return asked if chat else f"{asked}\nAnswer:"

    def written_answers(self, batch: pa.Table, label: str | None) -> list[str]:
        return [_SPELLED[holds] for holds in truth_of(batch, label or self.target).tolist()]

    def prediction(
        self,
        inputs: Mapping[str, str],
        answers: Mapping[str, Any],
        recipe: Recipe | None,
        reading: Reading | None,
    ) -> Prediction:
        metadata: Json = dict(inputs)
        lines = []
        for label, given in answers.items():
            exact = LAWS[label](*map(int, inputs.values())) if label in LAWS else None
            if reading:
                read = read_yes_or_no(given, reading)
                answer = None if math.isnan(read) else bool(read)
                metadata[label], detail = {"reply": given, "reading": reading}, repr(given)
            else:
                answer = given >= THRESHOLD
                metadata[label], detail = {"probability": given}, f"p = {given:.4f}"
            metadata[label] |= {"answer": answer, "exact": exact}
            says = "neither yes nor no" if answer is None else _SPELLED[answer]
            lines.append(
                f"{label}: the model says {says} ({detail}); the exact answer is {_SPELLED[exact]}"
            )
        return Prediction(metadata, lines)

    def explain(self, predictor: Predictor, options: ExplainOptions) -> Explanation:
        from stifel_factory.tasks.triples.laws.explanation import explain  # SymPy loads slowly

        return explain(predictor, options)

    def scorer(self, question: ScoringContext) -> TripleScorer:
        return TripleScorer(question.label or self.target, question.reading)

    def suites_by_scale(self, request: SuiteRequest, recipe: Recipe | None) -> list[Suite]:
        return suites_by_scale(request, recipe)

    def metrics(self, scales: Sequence[str]) -> dict[str, Metric]:
        if not scales:
            return {
                "balanced accuracy": Metric(("balanced_accuracy",)),
                "true triples": Metric(("true_triple_rate",)),
                "mean probability": Metric(("mean_probability",), three_places),
            }
        last = scales[-1]
        return {name: Metric(("scales", name, "balanced_accuracy")) for name in scales} | {
            f"true triples at {last}": Metric(("scales", last, "true_triple_rate")),
            f"gap attacks at {last}": Metric(("scales", last, "suites", "gap")),
        }
