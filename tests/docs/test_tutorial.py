"""The tutorial's commands, from an empty folder."""

import sys

import pytest

from support import code_blocks, command

pytestmark = pytest.mark.slow

PAGE = "docs/tutorial.md"


def test_it_leads_from_a_task_to_a_counterexample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "doubling.py").write_text(*code_blocks(PAGE))
    lines = "".join(code_blocks(PAGE, "sh")).splitlines()
    results = [command(line.removeprefix("factory ")) for line in lines]
    built, _, _, scores, by_length, audited, imported, mixed, second = results

    assert built["digest"] in code_blocks(PAGE, "text")[0]
    assert scores["accuracy"] > 0.98
    assert by_length["lengths"]["5"]["accuracy"] > 0.9 > 0.1 > by_length["lengths"]["7"]["accuracy"]
    assert (tmp_path / "lengths.png").read_bytes().startswith(b"\x89PNG")

    assert (audited["verdict"], audited["queries"]) == ("refuted", 99_999)
    smallest = audited["counterexamples"][0]
    assert smallest["prediction"] != smallest["answer"] == str(2 * int(smallest["prompt"][2:-1]))
    assert imported["rows"] >= len(audited["counterexamples"])
    assert second["data_digest"] == mixed["digest"]
