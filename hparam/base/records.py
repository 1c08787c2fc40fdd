"""Frozen, checked records, and the TOML and JSON files that hold them."""

import difflib
import json
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, Strict, ValidationError
from pydantic_core import to_json

from hparam import migrations
from hparam.base import atomic
from hparam.base.errors import HparamError, listing

FORMAT = migrations.FORMAT

Count = Annotated[int, Field(ge=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0)]
Shape = Annotated[tuple[Count, ...], Strict(False)]


class Record(BaseModel):
    """Immutable values that are checked once, where they enter the program."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        strict=True,
        allow_inf_nan=False,
        # An alias is a field's stored name, which cannot change when the field is renamed.
        serialize_by_alias=True,
        validate_by_name=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: object) -> Self:
        """Check `values`. The first fault is reported with its key and with `source`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise HparamError(f"{source}: {_explain(error, cls, values)}") from None

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file of this format or of an earlier one."""
        values = read_document(path)
        _require_known_format(values.get("format", FORMAT), path)
        try:
            values = migrations.upgrade(values, path)
        except ValueError as error:
            raise HparamError(f"Cannot read {path}: {error}. Restore it.") from None
        return cls.parse(values, path)

    def save(self, path: Path) -> None:
        """Write a JSON file, which states its format."""
        values = {"format": FORMAT} | self.model_dump(mode="json")
        atomic.write_text(path, to_json(values, indent=2).decode() + "\n")


def read_document(path: Path) -> dict[str, Any]:
    """Read a JSON file, or a TOML file under any other suffix."""
    language = "JSON" if path.suffix == ".json" else "TOML"
    try:
        text = path.read_text("utf-8-sig")
        values = json.loads(text) if language == "JSON" else tomllib.loads(text)
    except OSError as error:
        raise HparamError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise HparamError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except RecursionError:
        raise HparamError(f"{path} is nested too deeply to be read. Flatten it.") from None
    except ValueError as error:
        raise HparamError(f"{path} is not valid {language}: {error}. Correct it there.") from None

    if not isinstance(values, dict):
        raise HparamError(f"{path} should hold one object of keys and values.")
    return values


def _require_known_format(found: object, path: Path) -> None:
    if not isinstance(found, int):
        raise HparamError(f"{path}: format is {found!r}, but it should be a number, like {FORMAT}.")
    if found > FORMAT:
        raise HparamError(
            f"{path} is in format {found}, but this hparam reads formats up to {FORMAT}. "
            "Upgrade hparam to open it."
        )


def _explain(error: ValidationError, record: type[Record], values: Mapping[str, Any]) -> str:
    # A misspelt key also makes the right one missing, and the misspelling is the cause.
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    key = ".".join(part for part in fault["loc"] if isinstance(part, str))

    match fault["type"]:
        case "extra_forbidden":
            return f"unknown key {key!r}. {_nearest_key(key, list(_keys(record, values)))}"
        case "missing":
            return f"the key {key!r} is missing. Add it."
        case "value_error":
            reason = str(fault["ctx"]["error"])
            return f"{key}: {reason}" if key else reason
        case "model_type" | "dict_type":
            return f"{key} is {fault['input']!r}, but it should be a table of keys."
        case _:
            wanted = fault["msg"].replace("Input should", "it should")
            return f"{key} is {fault['input']!r}, but {wanted[0].lower()}{wanted[1:]}."


def _keys(annotation: Any, values: Any, prefix: str = "") -> Iterator[str]:
    """Yield every dotted key that a type allows, taking free names from `values`."""
    given = values if isinstance(values, Mapping) else {}
    if get_origin(annotation) is dict:
        for name, value in given.items():
            yield from _keys(get_args(annotation)[1], value, f"{prefix}{name}.")
    elif isinstance(annotation, type) and issubclass(annotation, Record):
        for name, field in annotation.model_fields.items():
            yield prefix + name
            yield from _keys(field.annotation, given.get(name), f"{prefix}{name}.")
    else:
        for member in get_args(annotation):
            yield from _keys(member, values, prefix)


def _nearest_key(unknown: str, known: list[str]) -> str:
    """Suggest the key with the most similar last part: a right key is often in the wrong table."""
    table, _, name = unknown.rpartition(".")

    def likeness(key: str) -> tuple[float, bool]:
        other_table, _, other_name = key.rpartition(".")
        return difflib.SequenceMatcher(a=name, b=other_name).ratio(), other_table == table

    nearest = max(known, key=likeness)
    if likeness(nearest)[0] >= 0.6:
        return f"Did you mean {nearest!r}?"
    return f"Choose from: {listing(key for key in known if likeness(key)[1])}."
