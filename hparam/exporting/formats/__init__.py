"""The formats of an export. Each has a module with `write(bundle, file)` and `load(file)`."""

import importlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from hparam.base import tensorflow_setup
from hparam.base.errors import HparamError, require_extra, suggestion
from hparam.base.export_formats import FORMATS, Format
from hparam.schema.schema import Rows

Repeat = Callable[[int], object]
"""Answers one request so many times, with as little work in Python as the runtime allows."""


class Runtime(NamedTuple):
    """A loaded model. Both functions take arrays by input tensor."""

    run: Callable[[Rows], Rows]
    """Returns arrays by output tensor."""
    repeater: Callable[[Rows], Repeat]


def named(name: str) -> Format:
    if name not in FORMATS:
        raise HparamError(f"There is no format {name!r}. {suggestion(name, FORMATS)}")
    return FORMATS[name]


def require_writable(kind: Format) -> None:
    """Raise HparamError if anything that writing the format needs is missing."""
    require_extra(kind.name, [kind.runtime, *kind.converters], kind.title)
    if kind.name == "c":
        from hparam.exporting.c.compiler import compiler

        compiler()


def module_of(kind: Format) -> ModuleType:
    require_extra(kind.name, [kind.runtime], kind.title)
    if kind.runtime == "tensorflow":
        tensorflow_setup.import_tensorflow()
    return importlib.import_module(f"{__name__}.{kind.name}")


def load(folder: Path) -> Runtime:
    """Load the model in a folder, in whichever format it has."""
    kind = next((each for each in FORMATS.values() if (folder / each.file).is_file()), None)
    if kind is None:
        raise HparamError(f"{folder} holds no model. Export it again.")

    module = module_of(kind)
    try:
        runtime: Runtime = module.load(folder / kind.file)
    except HparamError:
        raise
    except Exception as error:  # Each runtime has errors of its own.
        raise HparamError(
            f"{folder} is not a complete {kind.title} model: {gist(error)}. Export it again."
        ) from error
    return runtime


def gist(error: object) -> str:
    """Return the start of a converter's or a runtime's message, on one line."""
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
