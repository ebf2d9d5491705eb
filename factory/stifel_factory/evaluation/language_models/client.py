"""Gets the replies to requests, from the cache or from the model, and counts their tokens."""

from collections.abc import Callable, Sequence
from functools import cached_property

from stifel_factory.core.progress import log
from stifel_factory.evaluation.language_models.backend import Backend, Completion, Request
from stifel_factory.evaluation.language_models.cache import (
    ReplyCache,
    current_run,
    lasting_cache,
)
from stifel_factory.tasks.base.predictor import FailedRequest, Unscorable


class Client:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def complete(
        self,
        requests: Sequence[Request],
        batch_size: int,
        cache: bool | None,
        on_reply: Callable[[Request, Completion | Unscorable], None],
    ) -> None:
        """Tell `on_reply` of each reply as it comes. `cache` is --cache, --no-cache or neither."""
        stored, missing = self._open_cache(cache), []
        for request in requests:
            if stored and (reply := stored.get(request)):
                on_reply(request, reply)
            else:
                missing.append(request)
        if reused := len(requests) - len(missing):
            is_resumed = cache is None and not self.backend.has_known_weights
            origin = " of this unfinished run. --no-cache starts afresh" if is_resumed else ""
            log.info(f"{reused:,} of {len(requests):,} replies are from the cache{origin}.")
        if not missing:
            return
        for done in self.backend.complete(missing, batch_size):
            for request, new in done.items():
                if stored and isinstance(new, Completion):
                    stored.add(request, new)
                if isinstance(new, FailedRequest) and (run := current_run()):
                    run.has_failures = True
                on_reply(request, new)

    def _open_cache(self, wish: bool | None) -> ReplyCache | None:
        if self.backend.has_known_weights:
            return None if wish is False else self._lasting_cache
        run = current_run()
        if run and wish is None:
            return run.cache(self.backend.identity())
        if run:
            run.discard(self.backend.identity())
        return self._lasting_cache if wish else None

    @cached_property
    def _lasting_cache(self) -> ReplyCache:
        return lasting_cache(self.backend.identity())
