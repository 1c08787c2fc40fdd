"""The one error that users are meant to see, and help with wording it."""

import difflib
import importlib.util
import json
import shlex
import sys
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


def how_to_install(extra: str) -> str:
    return f"In hparam's folder, run: pip install '.[{extra}]'"


def require_extra(extra: str, packages: list[str], needed_by: str) -> None:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise HparamError(
            f"{needed_by} needs {listing(missing)}, which is not installed. {how_to_install(extra)}"
        )


def require_posix() -> None:
    """Refuse Windows, which lacks the signals, process groups and flushes that recovery uses."""
    if sys.platform == "win32":
        raise HparamError(
            "hparam runs on Linux and macOS. On Windows it needs WSL: run wsl --install, and "
            "install hparam there."
        )
