"""A real model, run in process and behind a real server. `make language-model` downloads it."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

from stifel_factory import evaluate, import_file
from support import command, free_ports, wait_until

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS = try_to_load_from_cache(NAME, "model.safetensors")
SUMS = """prompt,answer,split
1+3=,4,train
3+3=,6,train
1+1=,2,train
2+5=,7,test
5+5=,10,test
"""
CHAT = {"examples": 2, "max_tokens": 6}
PLAIN = {"chat": False, "examples": 3, "max_tokens": 6}

MISSING = f"{NAME} is not downloaded: run `make language-model`"
pytestmark = [pytest.mark.heavy, pytest.mark.skipif(not isinstance(WEIGHTS, str), reason=MISSING)]


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """The scores and raw replies on two sums. All tests share one cache of replies."""
    folder = tmp_path_factory.mktemp("real")
    (folder / "sums.csv").write_text(SUMS)
    data, file = import_file(folder / "sums.csv", folder / "data").path, folder / "replies.jsonl"

    def answers(model, **options):
        scores = evaluate(model, data, predictions=file, device="cpu", **options)
        return scores, [json.loads(line)["prediction"] for line in file.read_text().splitlines()]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield answers


@pytest.fixture
def served(tmp_path, monkeypatch):
    [port], folder = free_ports(1), Path(WEIGHTS).parent
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", folder]
    command += ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
    environment, log = os.environ | {"HF_HUB_DISABLE_UPDATE_CHECK": "1"}, tmp_path / "log"

    def listens():
        assert server.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (
        log.open("w") as out,
        subprocess.Popen(command, env=environment, stdout=out, stderr=out) as server,
    ):
        try:
            wait_until(listens, seconds=400)
            yield f"openai:{folder}"
        finally:
            server.kill()


def test_it_runs_on_and_only_its_own_line_counts(answers):
    scores, replies = answers(f"hf:{NAME}", **PLAIN)
    assert (scores["accuracy"], scores["rows"], scores["reading"]) == (0.5, 2, "line")
    assert [reply.split("\n")[0] for reply in replies if "\n" in reply] == ["8", "10"]
    assert scores["language_model"]["revision"] == Path(WEIGHTS).parent.name


def test_in_a_chat_it_answers_as_the_examples_do_and_ends_its_turn(answers):
    scores, replies = answers(f"hf:{NAME}", **CHAT)
    assert [reply.isdigit() for reply in replies] == [True, True]
    assert (scores["reading"], scores["unreadable"], scores.get("cut_off")) == ("prose", 0, None)


def test_a_server_gives_the_same_replies(answers, served):
    for options in (CHAT, PLAIN):
        (scores, replies), (own_scores, own) = (
            answers(m, **options) for m in (served, f"hf:{NAME}")
        )
        assert [reply.strip() for reply in replies] == [reply.strip() for reply in own]
        assert scores.get("cut_off") == own_scores.get("cut_off")


def test_a_small_model_adds_short_numbers_better():
    line = "eval hf:HuggingFaceTB/SmolLM2-135M-Instruct --generator addition --lengths 1,3"
    line += " --rows 10 --no-chat --examples 3 --max-tokens 8"
    short, long = command(line, "--no-cache")["lengths"].values()
    assert (short["rows"], long["rows"], long["unreadable"]) == (10, 10, 0)
    assert short["accuracy"] > long["accuracy"]
