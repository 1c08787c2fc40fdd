"""Imports TensorFlow and Keras, and keeps their printing and their settings from doing harm."""

import importlib
import logging
import os
import re
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

from hparam.base.errors import HparamError

_PATTERN_CHARACTERS = re.compile(r"[][*?\\]")
_BACKEND = "KERAS_BACKEND"
_KERAS_DEFAULTS = {
    "floatx": "float32",
    "dtype_policy": "float32",
    "image_data_format": "channels_last",
    "epsilon": 1e-7,
}

_hides_gpus = False
_silencing = threading.RLock()
_configuring = threading.RLock()


def claim_process() -> None:
    """Give Keras TensorFlow as its backend, and have `import_tensorflow` hide the GPUs.

    This is only for a process that is hparam's own.
    """
    global _hides_gpus
    _hides_gpus = True
    os.environ[_BACKEND] = "tensorflow"


def import_tensorflow() -> None:
    """Import TensorFlow for work on the CPU. Call this before importing a module that needs it.

    By default it would take all the memory of every GPU. A host program may want a GPU later, so
    there the memory is taken as needed. One that has imported TensorFlow keeps its own settings.
    """
    if "tensorflow" in sys.modules:
        return

    # Not through the environment, which the workers inherit.
    config = import_silently().config
    if _hides_gpus:
        config.set_visible_devices([], "GPU")
    else:
        for gpu in config.list_physical_devices("GPU"):
            config.experimental.set_memory_growth(gpu, True)


def import_silently() -> Any:
    """Import TensorFlow without its start-up messages, unless the user has set its log level.

    It imports Keras. That gets TensorFlow as its backend whatever `keras.json` says, unless the
    environment names another.
    """
    is_wanted = "TF_CPP_MIN_LOG_LEVEL" in os.environ
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    had_backend = _BACKEND in os.environ
    os.environ.setdefault(_BACKEND, "tensorflow")
    try:
        with nullcontext() if is_wanted else silenced():  # Some lines precede the level's reading.
            return importlib.import_module("tensorflow")
    finally:
        if not had_backend:
            del os.environ[_BACKEND]


def configure_keras(settings: Mapping[str, Any] = _KERAS_DEFAULTS) -> dict[str, Any]:
    """Change Keras's global settings, by default to its own defaults. Return the earlier ones."""
    config = importlib.import_module("keras").config
    before = {name: getattr(config, name)() for name in settings}
    for name, value in settings.items():
        getattr(config, f"set_{name}")(value)
    return before


@contextmanager
def keras_defaults() -> Iterator[None]:
    """Set aside the settings that `keras.json` or a host program gave Keras, for a while."""
    if (backend := importlib.import_module("keras").config.backend()) != "tensorflow":
        raise HparamError(
            f"This program runs Keras on {backend}, and the Keras format needs TensorFlow. "
            "Use the hparam command for it, or choose another format."
        )
    with _configuring:
        before = configure_keras()
        try:
            yield
        finally:
            configure_keras(before)


@contextmanager
def on_cpu() -> Iterator[None]:
    """Run TensorFlow's operations on the CPU. A GPU may multiply with fewer digits (TF32)."""
    with sys.modules["tensorflow"].device("CPU:0"):
        yield


@contextmanager
def literal(folder: Path) -> Iterator[Path]:
    """Yield the folder's path, or a link to it if TensorFlow would read that path as a glob."""
    folder = folder.absolute()
    if not _PATTERN_CHARACTERS.search(str(folder)):
        yield folder
        return

    parent = "/tmp" if _PATTERN_CHARACTERS.search(tempfile.gettempdir()) else None
    with tempfile.TemporaryDirectory(prefix="hparam-", dir=parent) as scratch:
        link = Path(scratch, "folder")
        link.symlink_to(folder)
        yield link


@contextmanager
def silenced() -> Iterator[None]:
    """Drop whatever is printed or warned of, by native code too.

    Threads take turns, because one would otherwise restore the other's silence for good.
    """
    with (
        _silencing,
        Path(os.devnull).open("w") as nowhere,
        warnings.catch_warnings(action="ignore"),
    ):
        sys.stderr.flush()
        original = os.dup(2)
        converter = logging.getLogger("tf2onnx")  # It would reach the handlers of a host program.
        level = converter.level
        try:
            os.dup2(nowhere.fileno(), 2)
            converter.setLevel(logging.CRITICAL)
            with redirect_stdout(nowhere):
                yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            converter.setLevel(level)
