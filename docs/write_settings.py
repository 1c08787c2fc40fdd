"""Write the tables of the settings reference from the settings' docstrings: `make docs`."""

import ast
import inspect
import itertools
import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from hparam.base.records import Record
from hparam.settings.settings import Settings

PAGE = Path(__file__).parent / "reference" / "settings.md"
_TABLE = re.compile(r"^(<!-- make docs: (\w+) -->\n)(?:\|.*\n)*", re.MULTILINE)


def updated_page() -> str:
    """Return the page, with the current table under each of its markers."""
    return _TABLE.sub(lambda found: found[1] + _table(found[2]), PAGE.read_text(encoding="utf-8"))


def _table(name: str) -> str:
    is_top = name == "settings"
    record = Settings if is_top else type(getattr(Settings(), name))
    prefix = "" if is_top else f"{name}."

    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, docstring in _docstrings(record).items():
        field = record.model_fields[key]
        meaning, _, default = " ".join(docstring.split()).partition(" Default: ")
        default = default.removesuffix(".") or _default(field)
        lines.append(f"| `{prefix}{key}` | {default} | {_choices(field)}{meaning} |")
    return "\n".join(lines) + "\n"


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
