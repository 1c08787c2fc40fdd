"""The formats of an export. Each has a module with `write(bundle, folder)` and `load(folder)`."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hparam.base import tensorflow_setup
from hparam.base.errors import HparamError, require_extra, suggestion
from hparam.schema.schema import Rows

Run = Callable[[Rows], Rows]
"""Maps arrays by input tensor to arrays by output tensor."""


@dataclass(frozen=True, slots=True)
class Format:
    name: str
    title: str
    file: str
    runtime: str
    """The package that runs it."""
    converters: tuple[str, ...] = ()

    def require_packages(self, *, to_write: bool) -> None:
        """Raise if a package is missing. The extra that installs it has the format's name."""
        needed = [self.runtime, *(self.converters if to_write else ())]
        require_extra(self.name, needed, self.title)

    def implementation(self, *, to_write: bool) -> Any:
        self.require_packages(to_write=to_write)
        if to_write or self.runtime == "tensorflow":
            tensorflow_setup.import_tensorflow()
        return importlib.import_module(f"{__name__}.{self.name}")


FORMATS = {
    each.name: each
    for each in (
        Format("savedmodel", "SavedModel", "saved_model.pb", "tensorflow"),
        Format("keras", "Keras", "model.keras", "tensorflow"),
        Format("onnx", "ONNX", "model.onnx", "onnxruntime", ("tf2onnx",)),
        Format("litert", "LiteRT", "model.tflite", "ai_edge_litert"),
    )
}


def named(name: str) -> Format:
    if name not in FORMATS:
        raise HparamError(f"There is no format {name!r}. {suggestion(name, FORMATS)}")
    return FORMATS[name]


def load(folder: Path) -> Run:
    found = next((each for each in FORMATS.values() if (folder / each.file).is_file()), None)
    if found is None:
        raise HparamError(f"{folder} holds no model. Export it again.")

    implementation = found.implementation(to_write=False)
    try:
        run: Run = implementation.load(folder)
    except Exception as error:  # Each runtime has errors of its own.
        raise HparamError(
            f"{folder} is not a complete {found.title} model: {gist(error)}. Export it again."
        ) from error
    return run


def gist(error: object) -> str:
    """Return the start of a converter's or a runtime's message, on one line."""
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
