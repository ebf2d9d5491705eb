"""The marks with which reasoning models set their thoughts apart from their answer."""

import re

# <think>, [THINK], ◁think▷, <seed:think>, <|begin_of_thought|>, <|START_THINKING|> and the like.
_NAME = r"(?:\w+:)?(?:think(?:ing)?|thoughts?|reasoning|scratch_?pad|analysis)"
_OPENING = (
    rf"[<\[◁]\|?(?:(?:begin|start)_(?:of_)?)?{_NAME}\|?[>\]▷]"
    r"|<\|channel\|?>(?:analysis|commentary|thought)"
    r"|\A(?-i:analysis(?=[A-Z]))"  # the same channel, from a server that drops special tokens
)
_CLOSING = (
    rf"[<\[◁]\|?(?:/|end_(?:of_)?){_NAME}\|?[>\]▷]"
    r"|<\|channel\|>final(?:<\|message\|>)?|<channel\|>|assistantfinal"
)
_MARK = re.compile(rf"(?P<opening>{_OPENING})|{_CLOSING}", re.IGNORECASE)
_CHANNEL_TOKEN = re.compile(r"<\|(?:channel|message|start|end)\|?>")


def without_thoughts(reply: str) -> str:
    """Return what a reply says outside its thoughts. A thought that never ends runs to the end.

    A closing mark needs no opening one, because some chat templates put that in the prompt.
    """
    said, start, is_thinking = "", 0, False
    for mark in _MARK.finditer(reply):
        if not is_thinking:
            said = said + reply[start : mark.start()] if mark["opening"] else ""
        start, is_thinking = mark.end(), bool(mark["opening"])
    if not start:
        return reply
    return (said if is_thinking else f"{said}\n{reply[start:]}").strip()


def has_thoughts(reply: str) -> bool:
    return bool(_MARK.search(reply))


def marks_thoughts(token: str) -> bool:
    """Whether a special token must stay in a reply, so that its thoughts can be found."""
    return bool(_MARK.fullmatch(token) or _CHANNEL_TOKEN.fullmatch(token))


def opened_thought(prompt: str) -> str:
    """Return the opening mark that a prompt ends in, if it ends in one."""
    marks = (mark["opening"] for mark in _MARK.finditer(prompt) if not prompt[mark.end() :].strip())
    return next(marks, None) or ""
