"""The digest of a user's code follows what was loaded, and nothing else."""

import importlib
import sys
from functools import partial

import pytest

from stifel_factory.core.plugins import code_digest, import_user_module
from stifel_factory.tasks.base.registry import find_generator

FILES = {
    "own_model.py": "from own_helper import OFFSET\n"
    "def answer(n):\n    from own_package import late\n    return n + OFFSET + late.STEP\n",
    "own_helper.py": "import json, numpy\nOFFSET = 1\n",
    "own_package/__init__.py": "",
    "own_package/late.py": "from .last import STEP\n",
    "own_package/last.py": "STEP = 1\n",
    "own_unused.py": "STEP = 1\n",
}


def unload():
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "own_package").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    unload()


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new", "answer"),
    [
        ("own_model.py", "n + ", "n - ", 0),
        ("own_helper.py", "1", "2", 3),
        ("own_package/last.py", "1", "2", 3),
        ("own_unused.py", "1", "2", 2),
        ("own_model.py", "(n):\n", '( n ):  # a comment\n\n    """A docstring."""\n', 2),
    ],
)
def test_an_edit_counts_once_it_is_loaded_and_only_if_it_is_of_code_in_use(
    folder, file, old, new, answer
):
    loaded = importlib.import_module("own_model").answer
    before = code_digest(loaded)
    assert loaded(0) == 2
    edit(folder / file, old, new)
    assert code_digest(loaded) == code_digest(partial(loaded)) == before
    unload()
    again = import_user_module("own_model").answer
    assert (code_digest(again) == before) == (answer == 2)
    assert again(0) == answer


def test_a_notebook_is_known_by_what_the_class_uses(folder):
    def digest(cell):
        names = {"__name__": "__main__"}
        exec(cell, names)
        return code_digest(names["Mine"])

    cell = (
        "import own_helper\nfrom stifel_factory import TextGenerator\nTABLE = {1: [5]}\n"
        "def twice(n): return 2 * n\n"
        "class Mine(TextGenerator):\n    name = 'mine'\n    base: int = 7\n"
        "    def example(self, index, rng): return twice(TABLE[1][0]), own_helper.OFFSET\n"
    )
    first = digest(cell)
    assert digest(f"\n\n{cell}OFFSET = 3\n") == first
    assert all(digest(cell.replace(old, "9")) != first for old in "527")
    edit(folder / "own_helper.py", "1", "2")
    unload()
    assert digest(cell) != first


def test_built_in_code_has_no_digest():
    stifel = find_generator("stifel")
    assert code_digest(stifel, stifel.configure({}), code_digest, None) == ""
