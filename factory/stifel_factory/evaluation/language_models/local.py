"""`hf:NAME`: a model from the Hugging Face hub or a folder, run by transformers."""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import xxhash

from stifel_factory.core.errors import UsageError, shorten
from stifel_factory.core.extras import require_extra, require_torch
from stifel_factory.evaluation.language_models.backend import (
    Backend,
    Completed,
    Completion,
    Request,
)
from stifel_factory.tasks.base.predictor import Unscorable
from stifel_factory.tasks.base.scores import Json


class Local(Backend):
    """The weights are loaded for the first reply that the cache lacks."""

    def __init__(self, name: str, device: str | None) -> None:
        require_extra("torch", "hf")
        require_torch()
        self._library = require_extra("transformers", "hf")
        from stifel_factory.models.neural.hardware import pick_device

        self._name, self._device, folder = name, pick_device(device), Path(name).expanduser()
        self._folder = folder if folder.is_dir() else None
        if not self._folder and name.startswith((".", "/", "~")):
            raise UsageError(f"There is no folder {name}.")
        self._source, _, revision = (str(folder), "", "") if self._folder else name.partition("@")
        self._revision = revision or None
        self._config = self._load(self._library.AutoConfig)
        if not self._folder:  # a branch may move on before the weights are fetched
            self._revision = self._commit()
        self._tokenizer = self._load(self._library.AutoTokenizer)
        self._dtype = "float32" if self._device.type == "cpu" else "auto"

    def chats(self, wish: bool | None) -> bool:
        if wish and not self._tokenizer.chat_template:
            raise UsageError(f"{self._name} has no chat template. Leave out --chat.")
        return bool(self._tokenizer.chat_template) and wish is not False

    def metadata(self) -> Json:
        return {
            "name": f"hf:{self._name}",
            "revision": self._revision or self._files_digest,
            "device": self._device.type,
            "dtype": self._dtype,
            "transformers": self._library.__version__,
        }

    def complete(self, requests: Sequence[Request], batch_size: int) -> Completed:
        context = getattr(self._config.get_text_config(), "max_position_embeddings", sys.maxsize)
        fitting = []
        for request in requests:
            if (max_length := context - len(tokens := self._encode(request))) < 1:
                yield {request: Unscorable(f"the prompt fills the context of {context:,} tokens")}
            else:
                fitting.append((min(max_length, request.max_tokens), tokens, request))
        fitting.sort(key=lambda row: (row[0], len(row[1])))  # so that there is little padding
        for limit, group in groupby(fitting, lambda row: row[0]):
            rows = list(group)
            for start in range(0, len(rows), batch_size):
                _, prompts, asked = zip(*rows[start : start + batch_size], strict=True)
                yield dict(zip(asked, self._generate(prompts, limit), strict=True))

    def _encode(self, request: Request) -> list[int]:
        text, is_plain = request.prompt, isinstance(request.prompt, str)
        if not is_plain:
            text = self._tokenizer.apply_chat_template(
                request.messages, tokenize=False, add_generation_prompt=True
            )
        return list(self._tokenizer(text, add_special_tokens=is_plain, verbose=False).input_ids)

    def _generate(self, prompts: Sequence[list[int]], limit: int) -> Iterator[Completion]:
        import torch

        settings, width = self._network.generation_config, max(map(len, prompts))
        tokens = torch.full((len(prompts), width), settings.pad_token_id)
        mask, has_encoder = torch.zeros_like(tokens), self._config.is_encoder_decoder
        for row, prompt in enumerate(prompts):
            place = slice(len(prompt)) if has_encoder else slice(width - len(prompt), width)
            tokens[row, place], mask[row, place] = torch.tensor(prompt), 1
        try:
            written = self._network.generate(
                tokens.to(self._device), attention_mask=mask.to(self._device), max_new_tokens=limit
            )
        except torch.OutOfMemoryError:
            raise UsageError("The device is out of memory. Lower --batch-size.") from None
        for new in written[:, 1 if has_encoder else width :].tolist():
            end = next((i for i, token in enumerate(new) if token in settings.eos_token_id), None)
            text = self._tokenizer.decode(new[:end], skip_special_tokens=True)
            yield Completion(text, end is None)

    @cached_property
    def _network(self) -> Any:
        library = self._library
        seq2seq = self._config.is_encoder_decoder
        kind = library.AutoModelForSeq2SeqLM if seq2seq else library.AutoModelForCausalLM
        if not sys.stderr.isatty():
            library.logging.disable_progress_bar()
        network, report = self._load(kind, dtype=self._dtype, output_loading_info=True)
        if absent := sorted(report["missing_keys"]):  # they would be random
            raise UsageError(f"{self._name} is no language model: it has no {absent[0]}.")
        # A model's own settings may sample, or punish repetition, which a number is full of.
        own = network.generation_config
        ends = own.eos_token_id if isinstance(own.eos_token_id, list) else [own.eos_token_id]
        ends = [end for end in (*ends, self._tokenizer.eos_token_id) if end is not None]
        network.generation_config = library.GenerationConfig(
            do_sample=False,
            bos_token_id=own.bos_token_id,
            decoder_start_token_id=own.decoder_start_token_id,
            eos_token_id=ends,
            pad_token_id=ends[0] if ends else 0,
        )
        return network.to(self._device)

    def _load(self, kind: Any, **options: Any) -> Any:
        try:
            return kind.from_pretrained(
                self._source, revision=self._revision, trust_remote_code=False, **options
            )
        except Exception as error:  # of a dozen kinds, from the hub, JSON, safetensors and torch
            cause = shorten(" ".join(str(error).split()), 400)
            if "trust_remote_code" in str(error):
                cause = "it needs code of its own, which is never run. Serve it, as openai:NAME."
            raise UsageError(f"Cannot load hf:{self._name}: {cause}") from error

    def _commit(self) -> str:
        """The hub's cache keeps a model's files in a folder that is named by their commit."""
        config = self._library.utils.cached_file(
            self._source, "config.json", revision=self._revision
        )
        return Path(config).parent.name

    @cached_property
    def _files_digest(self) -> str:
        assert self._folder
        digest = hashlib.sha256()
        for path in sorted(filter(Path.is_file, self._folder.glob("[!.]*"))):
            with path.open("rb") as file:
                digest.update(
                    path.name.encode() + hashlib.file_digest(file, xxhash.xxh128).digest()
                )
        return digest.hexdigest()[:32]
