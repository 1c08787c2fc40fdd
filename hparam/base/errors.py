"""The one error that users are meant to see, and help with wording it."""

import difflib
import importlib.util
import json
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

IS_FROM_PYTHON = ContextVar("is_from_python", default=False)
"""Whether the user called a Python function, rather than a command. Hand it on to any thread or
process that words messages."""

_FLAGS_BY_ARGUMENT = {"from_study": "from", "from_model": "from", "settings": "set"}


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


def option(argument: str, value: object = None) -> str:
    """Spell a Python argument for whoever called: `--trial` or `trial=`.

    With a value it is `--devices cpu` or `devices='cpu'`. A switch takes True.
    """
    if IS_FROM_PYTHON.get():
        return f"{argument}=" if value is None else f"{argument}={value!r}"

    flag = "--" + _FLAGS_BY_ARGUMENT.get(argument, argument.replace("_", "-"))
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"


def setting(key: str, value: object) -> str:
    """Spell the option that gives a setting, so that whoever called can paste it."""
    if IS_FROM_PYTHON.get():
        return option("settings", {key: value})
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return option("settings", f"{key}={text}")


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
