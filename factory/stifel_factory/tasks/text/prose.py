"""Finds the answer that a reply in prose stands by.

Each sentence may claim one value. A claim replaces the earlier one if it is forceful enough, so
working gives way to later working, but a stated answer does not give way to a check or a remark.
"""

import re

from stifel_factory.tasks.text.claims import Claim, ClaimFinder, Force, corrects, words
from stifel_factory.tasks.text.mentions import MentionFinder, is_same_value

_CHECK = words(
    r"(?:^\W*|\b(?:to|me|let's|us|we|can|quick|sanity|as a) |double[- ])"
    r"(?:check|checking|verify|verifying|verification|confirm|proof)\b"
)
_REMARK = words(
    r"\b(?:let me know|feel free|hope|note|for (?:example|instance)|similarly|by the way"
    r"|remember|I can|I could|can also|another example|if you (?:had|meant|want))\b"
)
_SUPPOSITION = words(r"\bif\b.{0,200}\b(?:had|were|instead|meant)\b|\botherwise\b")
_RETRACTION = words(r"\b(?:that|this)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct))")
_NEXT_PROBLEM = words(r"\W*(?:Q|Question|Problem|Exercise|User|Human)(?: \d+)?:")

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
_SENTENCE_BREAK = re.compile(
    r"(?<=[.!?]) |[\n;。]|,? (?=so |therefore\b|thus\b)|(?<=sure),? but "
    r"|, (?=(?:would|do|shall|is|can) (?:you|I|there)\b)"
)


def read_prose(finder: MentionFinder, text: str, prompt: str, is_finished: bool) -> str | None:
    """Return the answer in plain text. In an unfinished reply, mere working is no answer."""
    claims, is_checking = ClaimFinder(finder, prompt), False
    held: Claim | None = None
    previous: str | None = None  # the last sentence, if it was a value alone
    for sentence in _sentences(text):
        if held and _NEXT_PROBLEM.match(sentence):
            break
        claim, alone = claims.claim(sentence, held), finder.value(sentence.rstrip("."))
        if held and alone and previous and not is_same_value(alone, previous):
            claim = Claim(None, Force.STATED, held.resistance)  # a list, or a loop
        previous = alone
        if not held:
            held = claim
            continue
        if corrects(sentence, held):
            held, is_checking = held._replace(resistance=min(held.resistance, Force.DERIVED)), False
        is_checking = is_checking or bool(_CHECK.search(sentence))
        leads_back = bool(
            claim and claim.value in claims.given and held.value in finder.values(sentence)
        )
        if claim and _replaces(claim, held, sentence, is_checking, leads_back):
            is_repeated = is_same_value(claim.value, held.value)
            held = held if is_repeated and held.resistance >= claim.resistance else claim
        elif _retracts(sentence, held):
            held = Claim(None, Force.MENTIONED)
    return held.value if held and (is_finished or held.resistance >= Force.DERIVED) else None


def _sentences(text: str) -> list[str]:
    text = text.strip()
    for pattern, plain in _LAYOUT:
        text = pattern.sub(plain, text)
    if _NUMBERED_LIST.search(text):
        text = _ITEM_NUMBER.sub("• ", text)
    return [part.strip() for part in _SENTENCE_BREAK.split(text) if part.strip()]


def _replaces(
    claim: Claim, held: Claim, sentence: str, is_checking: bool, leads_back: bool
) -> bool:
    """`leads_back` means from the held answer to a value of the question, as a check does."""
    if claim.force == Force.BOXED:
        return True
    is_firm = held.resistance > Force.MENTIONED
    if claim.force < held.resistance or (is_firm and _SUPPOSITION.search(sentence)):
        return False
    if claim.force == Force.LABELLED:
        return True
    if leads_back and (is_checking or is_firm):
        return claim.resistance > Force.MENTIONED
    return not (_REMARK.search(sentence) or (is_checking and claim.force < Force.STATED))


def _retracts(sentence: str, held: Claim) -> bool:
    denial = rf"(?:is not|isn't|'s not) {re.escape(held.value or '')}\W*$"
    return bool(_RETRACTION.search(sentence) or (held.value and re.search(denial, sentence)))
