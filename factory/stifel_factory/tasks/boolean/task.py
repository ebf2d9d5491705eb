"""The task `boolean`, which is also scored on the subsets of its study."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from stifel_factory.tasks.base.predictor import Answers
from stifel_factory.tasks.base.scores import Accuracy, Flags, Metric, ScoreLine
from stifel_factory.tasks.base.task import Row
from stifel_factory.tasks.boolean.generator import Boolean
from stifel_factory.tasks.boolean.importer import BooleanImporter
from stifel_factory.tasks.boolean.language import LANGUAGE
from stifel_factory.tasks.boolean.lines import BooleanFormat
from stifel_factory.tasks.expressions.task import ExpressionTask
from stifel_factory.tasks.text.reading import Notation
from stifel_factory.tasks.text.scores import CorpusScorer, CorpusScores

# The study's seven, by the symbols of a prompt. Its own AND/OR filter also matched NAND and NOR.
_SUBSETS: dict[str, Callable[[set[str]], bool]] = {
    "AND/OR only": lambda used: used - {"("} <= {"AND", "OR"},
    "NOT": lambda used: "NOT" in used,
    "parentheses": lambda used: "(" in used,
    "XOR": lambda used: "XOR" in used,
    "NAND/NOR only": lambda used: used - {"("} <= {"NAND", "NOR"},
    "with NAND": lambda used: "NAND" in used,
    "with NOR": lambda used: "NOR" in used,
}
_WORDS = {"True", "False", "(", ")", "=", *LANGUAGE.binary, *LANGUAGE.prefix}


@dataclass(frozen=True, kw_only=True)
class BooleanScores(CorpusScores):
    subsets: dict[str, Accuracy]

    def own_lines(self) -> list[ScoreLine]:
        return [subset.line(name) for name, subset in self.subsets.items()]


class BooleanScorer(CorpusScorer):
    def judge(self, batch: pa.Table, answers: Answers) -> Flags:
        right = super().judge(batch, answers)
        used = [set(re.findall(r"[A-Z]{2,}|\(", prompt)) for prompt in batch["prompt"].to_pylist()]
        for name, belongs in _SUBSETS.items():
            self.count(name, right[list(map(belongs, used))])
        return right

    def scores(self) -> BooleanScores:
        return BooleanScores(**self.overall(), subsets={n: self.accuracy(n) for n in _SUBSETS})


class BooleanTask(ExpressionTask):
    name = "boolean"
    importer = BooleanImporter
    language = LANGUAGE
    generators = (Boolean,)
    line_format = BooleanFormat
    scorer_class = BooleanScorer
    notation = Notation(r"\b(?:true|false)\b", r"(?:n?and|[nx]?or)\b|/")

    def recognises(self, inputs: Sequence[str]) -> bool:
        return len(inputs) == 1 and set(LANGUAGE.split(inputs[0]) or [""]) <= _WORDS

    def template(self, inputs: Row, label: str | None, chat: bool) -> str:
        return "Evaluate, and answer True or False: {prompt}" if chat else "{prompt}"

    def group_metrics(self, groups: Iterable[str]) -> dict[str, Metric]:
        return {name: Metric(("subsets", name, "accuracy")) for name in _SUBSETS}
