"""What an earlier release stored still opens."""

import json
import logging
import re
import shutil

import pytest

import faulty_generators  # noqa: F401
from stifel_factory import build, load_model, run, train, verify
from stifel_factory.tasks.base.registry import generators
from support import ROOT

FIXTURES = ROOT / "tests/fixtures/v1"
UNFINISHED = ROOT / "tests/fixtures/v1-unfinished"
CASES = json.loads((UNFINISHED / "cases.json").read_text())


@pytest.mark.parametrize("name", sorted(path.name for path in FIXTURES.glob("datasets/*")))
def test_datasets_of_format_1_still_open(name, tmp_path):
    pubkey = FIXTURES / "key.pub" if name == "signed" else None
    assert verify(
        shutil.copytree(FIXTURES / "datasets" / name, tmp_path / name), deep=True, pubkey=pubkey
    ).ok


@pytest.mark.parametrize(
    "case", json.loads((FIXTURES / "answers.json").read_text()), ids=lambda case: case["model"]
)
def test_models_of_format_1_still_answer_the_same(case):
    answers = load_model(FIXTURES / "models" / case["model"])(*case["inputs"])
    assert answers == pytest.approx(case["answers"], abs=1e-3)


@pytest.mark.parametrize("case", CASES["trainings"], ids=lambda case: case["folder"])
def test_trainings_of_format_1_still_resume(case, built, tmp_path, caplog):
    caplog.set_level(logging.INFO, "stifel_factory")
    out = shutil.copytree(UNFINISHED / case["folder"], tmp_path / "out")
    data = built(
        case["generator"], case["range"], **generators()[case["generator"]].former_defaults()
    )
    result = train(case["folder"], data, out, **case["arguments"])
    assert "Resuming" in caplog.text
    assert result.rows_seen == case["rows_seen"]
    results = {name: result.details[name] for name in case["results"]}
    assert results == pytest.approx(case["results"], rel=1e-3)


@pytest.mark.parametrize("damaged", [False, True])
@pytest.mark.parametrize("case", CASES["builds"], ids=lambda case: case["folder"])
def test_builds_of_journal_version_1_still_resume(case, damaged, tmp_path):
    out = shutil.copytree(UNFINISHED / case["folder"], tmp_path / "out")
    if damaged:  # which no checksum shows
        record = min(out.glob(".build/records/*"))
        record.write_text(re.sub('"digest":"........', '"digest":"00000000', record.read_text()))
    result = build(case["generator"], case["range"], out, virtual=case["virtual"])
    assert (result.digest, result.reused) == (case["digest"], 2 - (damaged and case["virtual"]))
    assert verify(out).ok


def test_a_run_of_the_first_release_keeps_its_datasets_and_models(tmp_path):
    shutil.copytree(FIXTURES / "run", tmp_path, dirs_exist_ok=True)
    result = run(tmp_path / "study.toml", tmp_path / "out")
    assert result.reused == ["dataset few", "model tiny, seed 0"]
    assert result.ran == ["evaluation check, tiny, seed 0"]  # its scores had no intervals
