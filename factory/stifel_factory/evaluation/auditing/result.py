"""The result of an audit, and the lines that tell it."""

from dataclasses import dataclass
from typing import Any, Literal

from stifel_factory.core.errors import shorten
from stifel_factory.tasks.base.formatting import percent

_FAMILIES_SHOWN = 8
_LONGEST_SHOWN = 400  # characters of a reply

Verdict = Literal["proved", "refuted", "unrefuted"]


@dataclass(frozen=True)
class FamilyShare:
    inputs: int
    wrong: int
    share: float


@dataclass(frozen=True, kw_only=True)
class AuditResult:
    verdict: Verdict
    domain: str
    """A sentence that says which inputs the verdict covers."""
    queries: int
    method: str
    """How the verdict was reached."""
    label: str | None
    inputs: tuple[str, ...]
    """The input columns of a counterexample."""
    counterexamples: list[dict[str, Any]]
    """A few different ones, the smallest first."""
    families: dict[str, FamilyShare]
    """The worst first."""
    unscorable: int
    unscorable_reasons: dict[str, int]

    @property
    def smallest(self) -> str | None:
        """The first counterexample, in one line."""
        return self._line(self.counterexamples[0]) if self.counterexamples else None

    def lines(self) -> list[str]:
        lines = [self.verdict.capitalize(), "", f"Domain: {self.domain}", f"Method: {self.method}"]
        for reason, count in self.unscorable_reasons.items():
            lines.append(f"Not scored: {count:,} of the inputs, because {reason}.")
        if self.counterexamples:
            lines += ["", "Counterexamples, the smallest first:"]
            lines += [f"  {self._line(example)}" for example in self.counterexamples]
        failing = [item for item in self.families.items() if item[1].wrong][:_FAMILIES_SHOWN]
        if failing:
            width = max(len(shorten(name)) for name, _ in failing)
            lines += ["", "Where it is wrong most often:"]
            lines += [
                f"  {shorten(name):{width}}  {percent(part.share):>6}%  "
                f"{part.wrong:,} of {part.inputs:,}"
                for name, part in failing
            ]
        return lines

    def _line(self, example: dict[str, Any]) -> str:
        asked = " ".join(example[name] for name in self.inputs)
        said, truth = (_in_words(example[name]) for name in ("prediction", "answer"))
        if example["prediction"] is None:
            said = _in_words(example.get("reply"))
        rest = "" if example["minimal"] else " (the budget ran out while it was being shrunk)"
        return f"{asked}  gives {said}, not {truth}{rest}".replace("\n", "\\n")


def _in_words(answer: object) -> str:
    if isinstance(answer, bool):
        return "yes" if answer else "no"
    return (
        "no answer" if answer is None else shorten(str(answer).strip(), _LONGEST_SHOWN) or "nothing"
    )
