"""Finds the answer that a reply in prose stands by.

Each sentence may claim one value. A claim replaces the earlier one if it is forceful enough, so
working gives way to later working, but a stated answer does not give way to a check or a remark.
"""

import re
from enum import IntEnum
from typing import NamedTuple

from stifel_factory.tasks.text.mentions import Mention, MentionFinder, is_same_value


class Force(IntEnum):
    MENTIONED = 0  # She has 9 eggs.
    DERIVED = 1  # 13 - 4 = 9
    STATED = 2  # The result is 9.
    LABELLED = 3  # The answer is 9.
    BOXED = 4


class Claim(NamedTuple):
    value: str | None
    """None for a hedge, which replaces an earlier answer with none."""
    force: Force
    resistance: Force
    """The force that a later claim needs to replace this one."""


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_FILLER = r"(?: (?:approximately|about|exactly|simply|just|indeed|still|then|therefore|thus))?"
_IS = rf"(?:(?: (?:is|was|(?:would|should|must|will) be|equals|evaluates to)|'s):?{_FILLER}| ?[:=])"
LABEL = rf"(?:\b(?:(?:the|my|our) )?(?:(?:final|correct) )?answer{_IS}|^####|^A:|答案[是为]?:?) ?"
"""The words that announce an answer."""
_LABEL = _words(rf"{LABEL}$")
_LABEL_AFTER = _words(r" is (?:the|my) (?:final |correct )?answer\b")
_RESULT = r"(?:answer|result|sum|difference|product|quotient|total|value|expression)"
_THEREFORE = r"(?:So|Therefore|Thus|Hence|Finally)\b"
_NAMED = _words(
    rf"\W*(?:{_THEREFORE},? )?"
    rf"(?:it|that|(?:the )?(?:final )?{_RESULT}(?P<of> (?:of|to|between) .*?)?){_IS} ?"
)
_CONCLUSION = re.compile(rf"\W*(?:{_THEREFORE}|(?i:(?:final )?answer|conclusion):)")
_OPENING = re.compile(rf"[^\w•]*(?:{_THEREFORE}\W*)?")
_LINK = _words(
    r"(?:[=:→]|'s|\b(?:is|are|was|be|equals?|giv(?:es?|ing)(?: us)?|gets?|makes?|yields?|leaves"
    r"|(?:equal|comes|up|evaluates|simplifies) to|total of|actually|mean|no,))"
    rf"{_FILLER} ?$"
)
_ENDS = _words(r" ?(?:$|[.,!:;(—]|- |because\b|since\b|as\b)")
_SUBJECT = _words(rf" is (?:(?:the )?(?:{_RESULT}|\w+est)|\w+er|less|more)\b")
_REASON = _words(r"\b(?:because|since|unless|assuming|whereas)\b|, as\b")
_CONDITION = _words(r"\b(?:if|when)\b(?! we\b)")
_NO_CLAIM = _words(r"\?\W*$|\bwhether\b|\b(?:not sure|unsure)\b")
_SUPPOSITION = _words(r"\bif\b.{0,200}\b(?:had|were|instead|meant)\b|\botherwise\b")
_REMARK = _words(
    r"\b(?:let me know|feel free|hope|note|for (?:example|instance)|similarly|by the way"
    r"|remember|I can|I could|can also|another example|if you (?:had|meant|want))\b"
)
_CHECK = _words(
    r"(?:^\W*|\b(?:to|me|let's|us|we|can|quick|sanity|as a) |double[- ])"
    r"(?:check|checking|verify|verifying|verification|confirm|proof)\b"
)
_CORRECTION = _words(
    r"(?:^\W*(?:it is |it's )?|[,(] ?|\b(?:but|oh|I'm) )(?:wait|actually|oops|sorry|correction|no[,:])"
    r"|\b(?:my|made a) mistake\b|\bI mean\b"
)
_AFTERTHOUGHT = _words(r"\W*(?:or|but|maybe|perhaps|it (?:might|could|may))\b")
_ROUNDING = _words(r"\b(?:round|truncat)")
_RETRACTION = _words(r"\b(?:that|this)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct))")
_NEXT_PROBLEM = _words(r"\W*(?:Q|Question|Problem|Exercise|User|Human)(?: \d+)?:")

_LONGEST_NAME = 2200
"""Enough for "The sum of" and two operands of the greatest length."""

_LAYOUT = [
    (re.compile(pattern, re.IGNORECASE | re.MULTILINE), plain)
    for pattern, plain in [
        (r" ?\n\s*+", "\n"),
        (r"\n([-+*x] ?[\d,]+)\n[-_=—]{2,}\n", r"\1="),  # a sum in columns
        (r"=\n|\n=(?!=)", "="),
        (r"(?<=\n)[-*] ", "• "),
        (r"\bstep \d+", "step"),
        (r"^([#• ]*+(?:final )?answer)\n", r"\1:\n"),  # a heading
        (r"(:|\bis)\n(?=\S+$)", r"\1 "),
    ]
]
_NUMBERED_LIST = re.compile(r"\n[12][.)] ")
_ITEM_NUMBER = re.compile(r"(?:\A1|(?<=\n)\d{1,2})[.)] ")
_SENTENCE_BREAK = re.compile(r"(?<=[.!?]) |[\n;。]|,? (?=so |therefore\b|thus\b)")


class ProseReader:
    """Reads plain text, in which each box has been rewritten as ⟦value⟧, or as ⟦⟧ without one."""

    def __init__(self, finder: MentionFinder, prompt: str) -> None:
        self._finder = finder
        self._given = self._finder.values(prompt)
        problem = prompt.strip().rstrip("=? ")
        self._problem = _squeezed(problem) if finder.is_expression(problem) else None

    def read(self, text: str, is_finished: bool) -> str | None:
        """Return the answer. In an unfinished reply, working that breaks off is none."""
        held: Claim | None = None
        is_checking, previous = False, None
        for sentence in _sentences(text):
            if held and _NEXT_PROBLEM.match(sentence):
                break
            claim = self._claim(sentence, held)
            alone = self._finder.value(sentence.rstrip("."))
            if held and alone and previous and not is_same_value(alone, previous):
                claim = Claim(None, Force.STATED, held.resistance)  # a list, or a loop
            previous = alone
            if not held:
                held = claim
                continue
            if _corrects(sentence, held):
                held = held._replace(resistance=min(held.resistance, Force.DERIVED))
                is_checking = False
            is_checking = is_checking or bool(_CHECK.search(sentence))
            if claim and self._replaces(claim, held, sentence, is_checking):
                is_repeated = is_same_value(claim.value, held.value)
                held = max(held, claim, key=lambda c: c.resistance) if is_repeated else claim
            elif _retracts(sentence, held):
                held = Claim(None, Force.MENTIONED, Force.MENTIONED)
        return held.value if held and (is_finished or held.resistance >= Force.DERIVED) else None

    def _replaces(self, claim: Claim, held: Claim, sentence: str, is_checking: bool) -> bool:
        if claim.force == Force.BOXED:
            return True
        if claim.force < held.resistance:
            return False
        if held.resistance > Force.MENTIONED and _SUPPOSITION.search(sentence):
            return False
        if claim.force == Force.LABELLED:
            return True
        # Working that leads back to a number of the question is a check, though it does not say so.
        leads_back = claim.value in self._given and held.value in self._finder.values(sentence)
        if leads_back and (is_checking or held.force >= Force.STATED):
            return claim.resistance > Force.MENTIONED
        return not (_REMARK.search(sentence) or (is_checking and claim.force < Force.STATED))

    def _claim(self, sentence: str, held: Claim | None) -> Claim | None:
        if sentence.rpartition("⟦")[2].startswith("⟧"):
            return Claim(None, Force.BOXED, Force.BOXED)
        mentions = self._finder.mentions(sentence)
        if boxed := [mention for mention in mentions if mention.before.endswith("⟦")]:
            box = boxed[-1]
            value = None if box.is_denied or box.is_hedged else box.value
            return Claim(value, Force.BOXED, Force.BOXED)
        if _NO_CLAIM.search(sentence):
            return None
        best: Claim | None = None
        is_first, concludes = held is None, bool(_CONCLUSION.match(sentence))
        first = previous_end = depth = 0  # `first` begins the chain of equations that is being read
        for i, mention in enumerate(mentions):
            gap = sentence[previous_end : mention.start]
            is_condition = _CONDITION.search(gap) and not _is_step(mention)
            if best and (is_condition or _REASON.search(gap) or best.force == Force.LABELLED):
                if not _CORRECTION.search(gap):
                    break
                best = None
            first = first if i and gap.strip() == "=" else i
            depth += gap.count("(") - gap.count(")")
            written, previous_end = sentence[mention.start : mention.end], mention.end
            is_aside = best and (depth > 0 or (written[0] == "(" and first == i))
            depth += written.count("(") - written.count(")")
            if mention.value and not (mention.is_denied or is_aside or _is_step(mention)):
                claim = self._weigh(sentence, mentions[first], mention, is_first, len(mentions))
                if concludes and held and not mention.is_hedged and mention.value == held.value:
                    claim = _at_least_derived(claim, held.value)  # the result of the working
                if claim and (not best or claim.force >= best.force or _CORRECTION.search(gap)):
                    best = claim
        if best and best.force == Force.STATED and sentence.startswith("•"):
            return best._replace(resistance=Force.MENTIONED)  # one step among others
        if best and best.force < Force.STATED and concludes:
            return best._replace(force=Force.STATED)
        return best

    def _weigh(
        self, sentence: str, first: Mention, last: Mention, is_first: bool, mentions: int
    ) -> Claim | None:
        """Weigh the value in which a chain of equations ends. Most chains are that value alone."""
        value, ends = None if last.is_hedged else last.value, bool(_ENDS.match(last.after))
        label = _LABEL.search(first.before)
        # After "Answer:" a model may begin its working: "Answer: 3 boxes hold 12 each".
        is_working = label and ":" in label[0] and not ends and len(last.after.split()) > 2
        if (label and not is_working) or _LABEL_AFTER.match(last.after):
            return Claim(value, Force.LABELLED, Force.LABELLED)
        opens = first is last and bool(_OPENING.fullmatch(first.before))
        is_subject = opens and bool(_SUBJECT.match(last.after))
        is_named = ends and self._names_the_result(sentence, first.start)
        if self._repeats_the_problem(sentence, first, last) or (
            is_first and (is_named or is_subject or (opens and ends))
        ):
            return Claim(value, Force.STATED, Force.STATED)
        if is_named:
            return Claim(value, Force.STATED, Force.DERIVED)
        if last.is_hedged and _AFTERTHOUGHT.match(last.before):  # it unsettles the earlier answer
            return Claim(None, Force.LABELLED, Force.MENTIONED)
        if _LINK.search(last.before) or is_subject or (opens and ends):
            return Claim(value, Force.DERIVED, Force.MENTIONED)
        may_be_given = mentions == 1 and (is_first or bool(_CONCLUSION.match(sentence)))
        if last.value in self._given and not may_be_given:
            return None  # it only repeats the question
        return Claim(value, Force.MENTIONED, Force.MENTIONED)

    def _names_the_result(self, sentence: str, start: int) -> bool:
        """Whether all before `start` is like "The sum is" or "The sum of 40 and 2 is"."""
        if start > _LONGEST_NAME or not (named := _NAMED.fullmatch(sentence, 0, start)):
            return False
        if not named["of"]:
            return True
        return bool(self._problem) and self._finder.values(named["of"]) in (set(), self._given)

    def _repeats_the_problem(self, sentence: str, first: Mention, last: Mention) -> bool:
        """Whether the value is given as that of the prompt's own expression."""
        if not self._problem:
            return False
        if first is not last:
            return _squeezed(sentence[first.start : first.end]) == self._problem
        link = _LINK.search(last.before)
        left = self._finder.mentions(lead := last.before[: link.start()].rstrip()) if link else []
        return bool(left) and _squeezed(lead[left[-1].start :]) == self._problem


def _sentences(text: str) -> list[str]:
    text = text.strip()
    for pattern, plain in _LAYOUT:
        text = pattern.sub(plain, text)
    if _NUMBERED_LIST.search(text):
        text = _ITEM_NUMBER.sub("• ", text)
    return [part.strip() for part in _SENTENCE_BREAK.split(text) if part.strip()]


def _at_least_derived(claim: Claim | None, value: str | None) -> Claim:
    is_stronger = claim and claim.force > Force.DERIVED
    return claim if claim and is_stronger else Claim(value, Force.DERIVED, Force.MENTIONED)


def _is_step(mention: Mention) -> bool:
    return mention.after.lstrip().startswith("=")


def _corrects(sentence: str, held: Claim) -> bool:
    is_rounded = "." in (held.value or "") and _ROUNDING.search(sentence)
    return bool(is_rounded or _CORRECTION.search(sentence))


def _retracts(sentence: str, held: Claim) -> bool:
    denial = rf"(?:is not|isn't|'s not) {re.escape(held.value or '')}\W*$"
    return bool(_RETRACTION.search(sentence) or (held.value and re.search(denial, sentence)))


def _squeezed(expression: str) -> str:
    return re.sub(r"[ ,]", "", expression).lower().replace("x", "*")
