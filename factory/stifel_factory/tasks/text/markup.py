"""Rewrites a reply's Markdown, LaTeX and typesetting as plain text."""

import re

_BRACED = r"(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+"
BOX = re.compile(rf"\\(?:boxed|fbox)\s*\{{(?!\s*\}})({_BRACED})\}}")
"""A box that is not empty. Its content is the first group."""

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_CHARACTERS = _FULL_WIDTH | str.maketrans(
    {"−": "-", "–": "-", "×": "*", "·": "*", "÷": "/", "≈": "=", "’": "'", "\t": " "}
    | dict.fromkeys("\u00a0\u2007\u2009\u200a\u202f", " ")
)
_STYLE = r"\\(?:text|math)(?:bf|it|rm|tt|sf|normal)?\b|\\(?:boldsymbol|underline|emph|mbox|bf)\b"
_LAYOUT = r"\\(?:boxed|fbox|left|right|displaystyle)\b|\\(?:begin|end)\{\w+\*?\}|\\[][(),!$]"
_RULES = [
    (re.compile(pattern), plain)
    for pattern, plain in [
        (r"\r\n?|\\\\", "\n"),
        (r"<<[^<>\n]*+>>", ""),  # GSM8K's notes for a calculator
        (r"(?<=\d)(?=\\[dt]?frac)", " "),
        (r"\\[dt]?frac(?:\{(-?\d+)\}|(\d))(?:\{(\d+)\}|(\d))", r"\1\2/\3\4"),
        (r"\\[dt]?frac\{([^{}]*+)\}\{([^{}]*+)\}", r"(\1)/(\2)"),
        (r"\\(?:times|cdot)\b|(?<=\d )(?:times|multiplied by)(?= -?\d)", "*"),
        (r"\\div\b|(?<=\d )divided by(?= -?\d)", "/"),
        (r"(?<=\d )plus(?= -?\d)", "+"),
        (r"(?<=\d )minus(?= -?\d)|\b(?:[Mm]inus|[Nn]egative) (?=\d)", "-"),
        (r"\\(?:ne|le|ge)q?\b", "≠"),
        (r"\\approx\b|&=", "="),
        (r"\\q?quad\b|\\[ ;:]", " "),
        (rf"{_STYLE}|{_LAYOUT}|(?<!\d)\*\*|\*\*(?!\d)|[$€£`{{}}\"]|\\?%(?! ?\d)", ""),
        (r"(?<![\w)*])([*_]{1,2})(-?\w[\w,.]*?)\1(?![\w(])", r"\2"),
        (r"(?i)<answer>\s*", "\nAnswer: "),
        (r"<[/|]?[A-Za-z]\w*+\|?>", "\n"),
        (r"[-=]>|\\(?:[Rr]ightarrow|to|implies)\b", "→"),
        (r" {2,}", " "),
        (r"= ?- (?=\d)", "= -"),
    ]
]
_STYLED = re.compile(rf"(?:{_STYLE})\{{(?P<latex>[^{{}}]+)\}}|(\*\*|`|\$)(?P<markdown>[^*`$]+)\2")
# 1 6 8 and 12 345. Right before an operator, the last part begins another sum: 7 1+1=2.
_SPACED_DIGITS = re.compile(
    r"(?<![\w.,/])(?<!\d )(?:\d{1,3}(?: \d{3}(?!\d))++|\d(?: \d(?!\d))++)(?![-+*/]| \d)"
)


def plain_text(reply: str) -> str:
    text = reply.translate(_CHARACTERS)
    for pattern, plain in _RULES:
        text = pattern.sub(plain, text)
    return _SPACED_DIGITS.sub(lambda digits: digits[0].replace(" ", ""), text)


def without_styles(text: str) -> str:
    """Take off the emphasis or the LaTeX style around a whole answer. Its inside is left alone."""
    while styled := _STYLED.fullmatch(text := text.strip()):
        text = styled["latex"] or styled["markdown"]
    return text
