"""Imports TensorFlow for those who need it. Call this before importing a module that does."""

import importlib
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path


def import_tensorflow() -> None:
    """Import TensorFlow without its start-up messages, unless the user has set its log level."""
    if "tensorflow" in sys.modules or "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return

    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with silenced():  # A few lines are printed before the level is read.
        importlib.import_module("tensorflow")


@contextmanager
def silenced() -> Iterator[None]:
    """Drop whatever is printed or warned of, by native code too."""
    sys.stderr.flush()
    original = os.dup(2)
    with Path(os.devnull).open("w") as nowhere, warnings.catch_warnings(action="ignore"):
        try:
            os.dup2(nowhere.fileno(), 2)
            with redirect_stdout(nowhere):
                yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
