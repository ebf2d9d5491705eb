"""What an earlier release stored still opens."""

import json

import pytest

from stifel_factory import load_model, verify
from support import ROOT

FIXTURES = ROOT / "tests/fixtures/v1"


@pytest.mark.parametrize("name", sorted(path.name for path in FIXTURES.glob("datasets/*")))
def test_datasets_of_format_1_still_open(name):
    pubkey = FIXTURES / "key.pub" if name == "signed" else None
    assert verify(FIXTURES / "datasets" / name, deep=True, pubkey=pubkey).ok


@pytest.mark.parametrize(
    "case", json.loads((FIXTURES / "answers.json").read_text()), ids=lambda case: case["model"]
)
def test_models_of_format_1_still_answer_the_same(case):
    answers = load_model(FIXTURES / "models" / case["model"])(*case["inputs"])
    assert answers == pytest.approx(case["answers"], abs=1e-3)
