"""How a study file, flags and a study's stored settings combine."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hparam.base.errors import HparamError, option, setting
from hparam.base.records import read_document
from hparam.settings.functions import Functions
from hparam.settings.settings import Settings

# In these tables the rest of a key is the user's own name, which may hold dots.
_TABLES_OF_NAMES = (
    *("head_weights", "body", "code.losses"),
    *("prepare.kinds", "prepare.positive", "prepare.masks", "prepare.transforms"),
    *("read.shapes", "read.dtypes", "read.sparse"),
)


@dataclass(frozen=True, slots=True)
class Overrides:
    """The settings that the user gave this time, not yet checked, and where they came from."""

    values: dict[str, Any]
    source: str
    functions: Functions

    @classmethod
    def gather(cls, config: Path | None, *layers: Mapping[str, Any]) -> Self:
        """Override a study file with layers of settings. Keys may be dotted. None is unset."""
        functions = Functions()

        def with_names(values: dict[str, Any], folder: Path) -> dict[str, Any]:
            """Replace the functions under `code` by their names."""
            if "code" not in values:
                return values
            return values | {"code": functions.register(values["code"], folder)}

        values = from_file = with_names(read_document(config), config.parent) if config else {}
        for layer in layers:
            for key, value in layer.items():
                if value is not None:
                    values = _merged(values, with_names(_nested(key, value), Path()))

        if config is None:
            return cls(values, "Settings", functions)
        source = str(config) if values == from_file else f"{config} with its overrides"
        return cls(values, source, functions)

    def gives(self, table: str, key: str) -> bool:
        return isinstance(self.values.get(table), dict) and key in self.values[table]

    def applied(self, stored: Settings | None = None) -> Settings:
        """Return the stored settings, or else the defaults, overridden by these."""
        # Workers and devices suit one machine, so they last for one run. A new limit replaces both.
        forgotten = {"workers", "devices", "gpu"}
        if self.values.keys() & {"trials", "time"}:
            forgotten |= {"trials", "time"}

        base = stored.model_dump(exclude=forgotten) if stored else {}
        return Settings.parse(_merged(base, self.values), self.source)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` texts. A value is TOML, or else a word, or a list of words."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (key.strip() and equals):
            raise HparamError(
                f"{option('settings', assignment)} is not KEY=VALUE. Write it like "
                f"{setting('schedule.patience', 5)}."
            )
        values[key.strip()] = _parse_value(text.strip())
    return values


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except RecursionError:
        raise HparamError(
            f"A value of {option('settings')} is nested too deeply to be read. Flatten it."
        ) from None
    except ValueError:
        if text.startswith("[") and text.endswith("]"):  # The shell has removed the quotes.
            return [_parse_value(item.strip()) for item in text[1:-1].split(",")]
        return text


def _nested(dotted_key: str, value: Any) -> dict[str, Any]:
    for table in _TABLES_OF_NAMES:
        if dotted_key.startswith(f"{table}."):
            return _nested(table, {dotted_key.removeprefix(f"{table}."): value})

    first, _, rest = dotted_key.partition(".")
    return {first: _nested(rest, value) if rest else value}


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both_are_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if both_are_tables else value
    return merged
