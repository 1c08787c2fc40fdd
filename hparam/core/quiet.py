"""Imports TensorFlow for those who need it. Call this before importing a module that does."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def import_tensorflow() -> None:
    """Import TensorFlow without its start-up messages, unless the user has set its log level."""
    if "tensorflow" in sys.modules or "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return

    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with _native_stderr_closed():  # A few lines are printed before the level is read.
        importlib.import_module("tensorflow")


@contextmanager
def _native_stderr_closed() -> Iterator[None]:
    sys.stderr.flush()
    original = os.dup(2)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
        os.close(nowhere)
