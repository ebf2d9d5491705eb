"""Imports states of the double pendulum. Their energy is computed and compared with the file's."""

import re
from typing import ClassVar

from stifel_factory.tasks.base.importer import Converted, Importer, Record, unquote
from stifel_factory.tasks.pendulum.energy import COLUMNS, STATE, energy, format_fixed, read_fixed

_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")


class PendulumImporter(Importer):
    task = "pendulum"
    columns: ClassVar = dict.fromkeys(COLUMNS, ())
    verbatim = False

    @classmethod
    def is_example(cls, line: str) -> bool:
        return len(cells := line.split()) == len(COLUMNS) and all(map(_DECIMAL.fullmatch, cells))

    @classmethod
    def read_line(cls, line: str) -> Record:
        if len(cells := line.split()) != len(COLUMNS):
            raise ValueError(f"it has {len(cells)} numbers, not {len(COLUMNS)}")
        return dict(zip(COLUMNS, cells, strict=True))

    def convert(self, record: Record) -> Converted:
        values = {name: read_fixed(unquote(record[name])) for name in COLUMNS}
        exact, mistake = energy(*(values[name] for name in STATE)), None
        if abs(exact - values["energy"]) > 1:  # the last place may be rounded either way
            values["energy"], mistake = exact, f"the energy should be {format_fixed(exact)}"
        return Converted({name: format_fixed(value) for name, value in values.items()}, mistake)
