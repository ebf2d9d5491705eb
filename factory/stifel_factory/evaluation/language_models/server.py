"""`openai:NAME`: a model behind any server that speaks OpenAI's protocol."""

import os
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

from stifel_factory.core.errors import UsageError, shorten
from stifel_factory.core.extras import require_extra
from stifel_factory.core.progress import log
from stifel_factory.evaluation.language_models.backend import (
    Backend,
    Completed,
    Completion,
    Request,
)
from stifel_factory.tasks.base.predictor import Unscorable
from stifel_factory.tasks.base.scores import Json

_RETRIES = 4
_MAX_OUTAGES_IN_A_ROW = 50
_NO_ACCESS = (401, 403)
_NOT_FOUND = 404
_BUSY = 429


class Served(Backend):
    def __init__(self, name: str) -> None:
        self._name, self._openai = name, require_extra("openai", "openai")
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._key or os.environ.get("OPENAI_BASE_URL")):
            raise UsageError(
                "Set OPENAI_BASE_URL to your server, such as http://127.0.0.1:8000/v1, "
                "and OPENAI_API_KEY if it wants a key."
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise UsageError("OPENAI_API_KEY has a character that no key has. Copy it again.")
        with self._connect() as client:
            self._url = client.base_url
        if self._url.scheme not in ("http", "https"):
            raise UsageError("OPENAI_BASE_URL must begin with http:// or https://.")
        self._outages, self._has_answered = 0, False
        self._explained: set[str] = set()

    def chats(self, wish: bool | None) -> bool:
        return wish is not False

    def metadata(self) -> Json:
        return {"name": f"openai:{self._name}"}

    def identity(self) -> object:
        url = self._url  # without any password in it
        return self._name, url.scheme, url.host, url.port, url.path

    def complete(self, requests: Sequence[Request], batch_size: int) -> Completed:
        # Unlike an executor's threads, these do not hold up an interrupted program.
        # Closing the client ends their retries.
        with self._connect() as client, ThreadPool(min(batch_size, len(requests))) as pool:
            yield from pool.imap_unordered(lambda sent: {sent: self._try(client, sent)}, requests)

    def _connect(self) -> Any:
        """The client insists on a key, though a local server wants none."""
        return self._openai.OpenAI(api_key=self._key or "none", max_retries=_RETRIES)

    def _try(self, client: Any, request: Request) -> Completion | Unscorable:
        if self._outages >= _MAX_OUTAGES_IN_A_ROW:
            return Unscorable(f"not sent, as {_MAX_OUTAGES_IN_A_ROW} requests in a row had failed")
        try:
            reply = self._send(client, request)
        except self._openai.APIStatusError as error:
            self._require_access(status := error.status_code, error)
            self._outages += status == _BUSY or status >= 500  # the others are about one prompt
            return self._failed(f"the server answered with status {status}", error.body)
        except self._openai.APIConnectionError as error:
            self._outages += 1
            return self._failed("the server was not reached or did not answer", error.__cause__)
        except (self._openai.APIError, ValueError, LookupError, TypeError, AttributeError):
            self._outages += 1
            return Unscorable("the server's response is not a completion")
        self._outages, self._has_answered = 0, True
        return reply

    def _send(self, client: Any, request: Request) -> Completion:
        greedy = {"model": self._name, "max_tokens": request.max_tokens, "temperature": 0}
        if isinstance(request.prompt, str):
            choice = client.completions.create(prompt=request.prompt, **greedy).choices[0]
            text = choice.text
        else:
            chat = client.chat.completions.create(messages=request.messages, **greedy)
            text = (choice := chat.choices[0]).message.content
        # JSON can hold half of a character, and a file of predictions cannot.
        text = (text or "").encode(errors="replace").decode()
        return Completion(text, choice.finish_reason == "length")

    def _require_access(self, status: int, error: Any) -> None:
        """Without one answer so far, these are faults of the call and not of a request."""
        if status in _NO_ACCESS and not self._has_answered:
            raise UsageError(f"The server refuses OPENAI_API_KEY (status {status}).") from None
        if status == _NOT_FOUND and not self._has_answered:
            raise UsageError(
                f"The server has no model {self._name}, or OPENAI_BASE_URL lacks its /v1. "
                f"It says: {self._without_key(error.body)}"
            ) from None

    def _failed(self, reason: str, detail: object) -> Unscorable:
        if reason not in self._explained:
            self._explained.add(reason)
            log.warning("A request failed for good: %s. %s", reason, self._without_key(detail))
        return Unscorable(reason)

    def _without_key(self, detail: object) -> str:
        """A server may repeat the request in its error."""
        return shorten(str(detail).replace(self._key, "[key]") if self._key else detail, 400)
