"""Write the tables of the settings reference from the settings' docstrings: `make docs`."""

import ast
import inspect
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from hparam.base.records import Record
from hparam.settings.settings import Settings
from hparam.space.dimensions import Dimension, Range
from hparam.space.parameters import PARAMETERS, Params

PAGE = Path(__file__).parent / "reference" / "settings.md"
_TABLE = re.compile(r"^(<!-- make docs: (\w+) -->\n)(?:\|.*\n)*", re.MULTILINE)


def updated_page() -> str:
    """Return the page, with the current table under each of its markers."""
    return _TABLE.sub(lambda found: found[1] + _table(found[2]), PAGE.read_text(encoding="utf-8"))


def _table(name: str) -> str:
    rows = _parameter_rows() if name == "space" else _setting_rows(name)
    lines = [f"| `{key}` | {default} | {meaning} |" for key, default, meaning in rows]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *lines]) + "\n"


def _setting_rows(name: str) -> Iterator[tuple[str, str, str]]:
    is_top = name == "settings"
    record = Settings if is_top else type(getattr(Settings(), name))
    prefix = "" if is_top else f"{name}."
    for key, docstring in _docstrings(record).items():
        field = record.model_fields[key]
        meaning, default = _meaning_and_default(docstring)
        yield prefix + key, default or _default(field), _choices(field) + meaning


def _parameter_rows() -> Iterator[tuple[str, str, str]]:
    for name, docstring in _docstrings(Params).items():
        parameter = PARAMETERS[name]
        meaning, default = _meaning_and_default(docstring)
        meaning += f" Give {parameter.allowed}."
        yield f"space.{name}", default or _searched(parameter.searched), meaning
    yield from _setting_rows("space")


def _meaning_and_default(docstring: str) -> tuple[str, str]:
    meaning, _, default = " ".join(docstring.split()).partition(" Default: ")
    return meaning, default.removesuffix(".")


def _searched(dimension: Dimension) -> str:
    if isinstance(dimension, Range):
        return f"{dimension}, log" if dimension.log else str(dimension)
    return ", ".join(f"`{choice}`" for choice in dimension)


def _docstrings(record: type[Record]) -> dict[str, str]:
    """Return the string under each field. Python keeps these only in the source."""
    body = ast.parse(inspect.getsource(record)).body[0].body
    return {
        field.target.id: below.value.value
        for field, below in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def _default(field: FieldInfo) -> str:
    if field.default is None or field.default_factory:
        return "none"
    return f"`{json.dumps(field.default).removesuffix('.0')}`"


def _choices(field: FieldInfo) -> str:
    """Return a sentence with the words that a setting may be, if it is one of a few."""
    for kind in (field.annotation, *get_args(field.annotation)):
        if get_origin(kind) is Literal and len(get_args(kind)) > 1:
            *others, last = (f'`"{choice}"`' for choice in get_args(kind))
            return f"{', '.join(others)} or {last}. "
    return ""


if __name__ == "__main__":
    PAGE.write_text(updated_page(), encoding="utf-8")
