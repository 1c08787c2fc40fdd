"""Finds and loads the user's own functions.

A study stores names, never code, and a function runs only if the user gives it again. So opening
someone else's study runs nothing.
"""

import importlib
import runpy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

import cloudpickle
from pydantic import Field

from hparam.base.errors import HparamError, suggestion
from hparam.base.records import Record

Function = Callable[..., Any]


class CodeSettings(Record):
    model: str | None = None
    """`(params, data)` returns a Keras model. Default: built in."""
    augment: str | None = None
    """`(batch, seed)` returns a changed training batch."""
    hooks: list[str] = Field(default_factory=list)
    """A list. `(params, history)` returns None, or stops the trial or changes its rate."""
    losses: dict[str, str] = Field(default_factory=dict)
    """A table by head. `(target, output)` returns each element's loss. Default: built in."""
    metric: str | None = None
    """`(targets, predictions, weights)` returns a number, which is then the objective."""
    metric_direction: Literal["minimize", "maximize"] | None = None
    """Which way that number is better. Default: towards its value for perfect predictions."""

    @property
    def names(self) -> list[str]:
        single = [self.model, self.augment, self.metric]
        return list(filter(None, [*single, *self.hooks, *self.losses.values()]))


@dataclass(frozen=True, slots=True)
class Functions:
    """What a worker needs to load each function, by its name in the settings."""

    sources: dict[str, Path | bytes] = field(default_factory=dict)
    """The folder that a name is looked up from, or the function itself, pickled."""

    def register(self, given: Any, folder: Path) -> Any:
        """Record every function in a setting, and return the setting with only names."""
        if isinstance(given, Mapping):
            return {
                key: each if key == "metric_direction" else self.register(each, folder)
                for key, each in given.items()
            }
        if isinstance(given, list | tuple):
            return [self.register(each, folder) for each in given]
        if callable(given):
            return self._pickle(given)
        if isinstance(given, str):
            _require_findable(given, folder)
            self.sources[given] = folder.absolute()
        return given

    def load(self, name: str) -> Function:
        source = self.sources[name]
        function: Function = (
            cloudpickle.loads(source) if isinstance(source, bytes) else _look_up(name, source)
        )
        return function

    def optional(self, name: str | None) -> Function | None:
        return self.load(name) if name else None

    def _pickle(self, function: Function) -> str:
        name = getattr(function, "__qualname__", type(function).__name__)
        while name in self.sources:
            name += "'"
        try:
            self.sources[name] = cloudpickle.dumps(function)
        except Exception as error:
            raise HparamError(
                f"The function {name} cannot be sent to a worker process: {error}. "
                "Have it create that object itself, when it is called."
            ) from error
        return name


def _require_findable(name: str, folder: Path) -> None:
    place, _, function = name.rpartition(":")
    if not (place and function.isidentifier()):
        raise HparamError(f"{name!r} names no function. Write it like net.py:build.")
    if place.endswith(".py") and not (folder / place).is_file():
        raise HparamError(f"{name}: there is no file {folder / place}. Check the path.")


def _look_up(name: str, folder: Path) -> Any:
    place, _, function = name.rpartition(":")
    try:
        members = _members(place, folder)
    except Exception as error:
        raise HparamError(f"{place} cannot be loaded: {error!r}. Correct it.") from error

    functions = [key for key, member in members.items() if callable(member) and key[0] != "_"]
    if not callable(members.get(function)):
        raise HparamError(
            f"{place} has no function {function!r}. {suggestion(function, functions)}"
        )
    return members[function]


@cache
def _members(place: str, folder: Path) -> dict[str, Any]:
    is_file = place.endswith(".py")
    sys.path.append(str((folder / place).parent if is_file else folder))  # For its own imports.
    return runpy.run_path(str(folder / place)) if is_file else vars(importlib.import_module(place))
