"""The one error that users are meant to see, and help with wording it."""

import difflib
import json
import shlex
from collections.abc import Iterable, Iterator


class HparamError(Exception):
    """A problem that the user can fix. The message gives its place, its cause and its cure."""


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Join names for a message, cutting a long list short."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def suggestion(unknown: str, known: Iterable[str]) -> str:
    """Return a sentence with the known name nearest to `unknown`, or with all of them."""
    by_folded_name = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(unknown.casefold(), by_folded_name, n=1)
    if nearest:
        return f"Did you mean {by_folded_name[nearest[0]]!r}?"
    return f"Choose from: {listing(by_folded_name.values())}."


def setting(key: str, value: str | list[str]) -> str:
    """Return the option that gives a setting, quoted so that it can be pasted into a shell."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "--set " + shlex.quote(f"{key}={text}")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, then the one that led to it, and so on."""
    while error:
        yield error
        error = error.__cause__ or error.__context__
