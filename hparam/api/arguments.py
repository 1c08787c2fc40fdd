"""Checks the arguments of the Python functions, and names them in messages in place of flags."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from hparam.base.errors import HparamError
from hparam.settings.overrides import parse_assignments

_SWITCHES = ("append", "ensemble", "follow", "force")
_OPTION = re.compile(
    r"""(?<![^\s(])(?:
        (?P<verb>add\ )?(?:
            --set\ (?P<assignment>(?:'[^']*'|"'")+|[^\s=]+=\S*[^\s.,;])
            | --(?P<flag>[a-z]+)(?(verb)(?:\ (?P<value>\w+))?)
        )
        | '[^']*' | hparam\ [a-z]+(?:\ \S*[^\s.,;])*  # The user's own text, and whole commands.
    )""",
    re.VERBOSE,
)


def in_python_words(message: str, parameters: Collection[str]) -> str:
    """Replace each flag in a message by the argument for it, if the function has one."""

    def replace(found: re.Match[str]) -> str:
        verb = found["verb"] or ""
        if found["assignment"]:
            settings = parse_assignments(shlex.split(found["assignment"]))
            return f"{verb}settings={settings!r}"

        flag = "settings" if found["flag"] == "set" else found["flag"]
        name = next((x for x in parameters if flag in (x, x.partition("_")[0])), None)
        if name is None:
            return found[0]
        value = "True" if name in _SWITCHES else repr(found["value"]) if found["value"] else ""
        return f"{verb}{name}={value}"

    return _OPTION.sub(replace, message)


def require(name: str, value: object, kinds: Any, wanted: str) -> None:
    if not isinstance(value, kinds):
        raise HparamError(f"{name}= is of type {type(value).__name__}, but it should be {wanted}.")


def path_of(name: str, value: object) -> Path:
    cure = ". Write data that is in memory with hparam.prepare first" if name == "data" else ""
    require(name, value, str | PathLike, f"a path{cure}")
    return Path(value)  # type: ignore[arg-type]


def names_of(name: str, value: object) -> list[str]:
    """Return one name or several as text. pandas numbers the columns that have no names."""
    is_one = isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable)
    names = [value] if is_one else list(value)  # type: ignore[call-overload]
    for each in names:
        require(name, each, str | Integral, "the name of a column or an array, or a list of names")
    return [str(each) for each in names]
