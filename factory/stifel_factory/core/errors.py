"""The errors a user can expect. Each message gives the cause and the next step."""

from collections.abc import Iterable
from difflib import get_close_matches


class FactoryError(Exception):
    """Base of every expected error."""

    exit_status = 1


class UsageError(FactoryError):
    """The call is wrong: a bad range, an unknown option, the wrong folder."""

    exit_status = 2


class DataError(FactoryError):
    """The data or the job is bad: a damaged shard, a full disk, a lost worker."""


def unknown(what: str, name: str, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not among `choices`; it points to the nearest one."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if not by_folded:
        return UsageError(f"Unknown {what} {shorten(name)!r}: there are none to choose from.")
    [nearest] = get_close_matches(name[:100].casefold(), by_folded, n=1, cutoff=0)
    known = f" Choices: {', '.join(by_folded.values())}." if len(by_folded) <= 20 else ""
    return UsageError(
        f"Unknown {what} {shorten(name)!r}; the nearest is {by_folded[nearest]!r}.{known}"
    )


def shorten(value: object, limit: int = 60) -> str:
    """Text for a message, where a number may have a thousand digits."""
    text = str(value)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 3) :]}"
