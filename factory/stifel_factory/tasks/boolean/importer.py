"""Imports Boolean logic."""

import re

from stifel_factory.tasks.boolean.language import LANGUAGE
from stifel_factory.tasks.expressions.importer import ExpressionImporter


class BooleanImporter(ExpressionImporter):
    task = "boolean"
    language = LANGUAGE
    beginning = re.compile(
        r"(?i)[\s\"'(−-]*(?:true|false|not)\b[\s()]*(?:true|false|not|n?and|[xn]?or|=)"
    )
    other_equals = re.compile(r"(?i)\bis(?=(?:\s+(?:true|false))?$)")
