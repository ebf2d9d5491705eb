"""`hf:` on folders of tiny random networks, which need no download."""

import json

import pytest
import torch
import transformers as hf
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from stifel_factory import UsageError, evaluate, load_model, run
from stifel_factory.evaluation.generation import GenerationConfig

pytestmark = pytest.mark.slow

SYMBOLS = ["<end>", *"0123456789+="]
PROMPTS = ["1+2=", "123+456=", "77+8=", "5+5=", "9+1000="]
CONTEXT = 16


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def save(folder, kind=hf.GPT2LMHeadModel, seed=0, **generation):
    torch.manual_seed(seed)
    shared = {"vocab_size": len(SYMBOLS), "eos_token_id": 0, "bos_token_id": 0}
    if kind is hf.T5ForConditionalGeneration:
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
        config = hf.T5Config(**shared, **sizes, decoder_start_token_id=1, initializer_factor=4.0)
    else:
        sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": CONTEXT}
        config = hf.GPT2Config(**shared, **sizes, initializer_range=1.0)
    network = kind(config).eval()
    if generation:
        network.generation_config = hf.GenerationConfig(**generation)
    network.save_pretrained(folder)
    characters = Tokenizer(models.WordLevel({s: i for i, s in enumerate(SYMBOLS)}, "<end>"))
    characters.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    characters.decoder = decoders.Fuse()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=characters, eos_token="<end>")
    tokenizer.save_pretrained(folder)
    return network


def replies(folder, **generation):
    return load_model(f"hf:{folder}", device="cpu").with_generation(GenerationConfig(**generation))(
        PROMPTS
    )


def greedy(network, prompt, most):
    """One prompt at a time, and one most likely token after the other."""
    asked, written = [SYMBOLS.index(symbol) for symbol in prompt], []
    for _ in range(most):
        if network.config.is_encoder_decoder:
            output = network(torch.tensor([asked]), decoder_input_ids=torch.tensor([[1, *written]]))
        else:
            output = network(torch.tensor([asked + written]))
        if not (token := int(output.logits[0, -1].argmax())):
            break
        written.append(token)
    return "".join(SYMBOLS[token] for token in written)


def test_a_batch_is_greedy_whatever_the_models_own_settings(tmp_path):
    network = save(tmp_path, do_sample=True, temperature=5.0, repetition_penalty=9.0)
    expected = [greedy(network, prompt, 6) for prompt in PROMPTS]
    assert len(set(expected)) > 2
    assert replies(tmp_path, max_tokens=6) == expected


def test_a_model_with_an_encoder(tmp_path):
    network = save(tmp_path, hf.T5ForConditionalGeneration)
    expected = [greedy(network, prompt, 4) for prompt in PROMPTS]
    assert len(set(expected)) > 1
    assert replies(tmp_path, max_tokens=4) == expected


def test_the_context_bounds_a_reply_and_a_longer_prompt_is_unscorable(tmp_path):
    network = save(tmp_path / "net")
    assert replies(tmp_path / "net") == [greedy(network, p, CONTEXT - len(p)) for p in PROMPTS]
    by_length = evaluate(f"hf:{tmp_path}/net", lengths="6,7", generator="addition", rows=3)
    fits, too_long = by_length["lengths"].values()
    assert (fits["rows"], fits["reading"], fits["language_model"]["chat"]) == (3, "line", False)
    assert too_long["unscorable_reasons"] == {"the prompt fills the context of 16 tokens": 3}


def test_new_weights_in_a_folder_are_not_answered_from_the_cache(tmp_path, monkeypatch):
    for seed in (0, 1):
        network = save(tmp_path / "net", seed=seed)
        expected = [greedy(network, prompt, 5) for prompt in PROMPTS]
        assert replies(tmp_path / "net", max_tokens=5) == expected
    monkeypatch.setattr(hf.AutoModelForCausalLM, "from_pretrained", None)
    assert replies(tmp_path / "net", max_tokens=5) == expected  # without loading the weights


def test_a_run_file_finds_a_folder_beside_it_and_runs_no_code_of_its(tmp_path):
    save(folder := tmp_path / "net")
    (study := tmp_path / "study.toml").write_text(
        '[evaluations.sums]\nmodels = "hf:./net"\nlengths = 2\ngenerator = "addition"\nrows = 2\n'
    )
    assert f'"name": "hf:{folder}"' in run(study, tmp_path / "run").numbers.read_text()
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(UsageError, match="code of its own, which is never run"):
        run(study, tmp_path / "run")
    assert not (tmp_path / "ran").exists()


def test_what_is_no_whole_model_is_refused(tmp_path):
    save(folder := tmp_path / "net")
    with pytest.raises(UsageError, match="no chat template"):
        replies(folder, chat=True)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"n_layer": 2}))
    with pytest.raises(UsageError, match=r"has no transformer\.h\.1"):
        replies(folder)
    (folder / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(UsageError, match="Cannot load hf:"):
        replies(folder)
    with pytest.raises(UsageError, match="There is no folder"):
        replies(tmp_path / "typo")
