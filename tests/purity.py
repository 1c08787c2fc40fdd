"""A pytest plugin that keeps TensorFlow out of the pure tests, and with `--quick` runs only those.

TensorFlow is started as a worker starts it, at the moment when something first imports it or Keras.
With `--quick` that import skips the test instead, or the whole file if it is at the file's top. So
does starting a second Python, which could import it unseen, or opening a search's database.
"""

import os
import sqlite3
import subprocess
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path

import pytest

from hparam.worker.main import start_for_training

GATED = {"tensorflow", "keras"}


class Gate(MetaPathFinder, Loader):
    """Takes the first import of TensorFlow or Keras."""

    def __init__(self, is_closed):
        self.is_closed = is_closed

    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self) if name in GATED else None

    def exec_module(self, placeholder):
        if self.is_closed:
            pytest.skip("needs TensorFlow", allow_module_level=True)

        # An import statement returns whatever is in sys.modules once this method has run.
        del sys.modules[placeholder.__name__]
        sys.meta_path.remove(self)
        start_for_training()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the pure tests")


def pytest_configure(config):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The processes that tests start stay on the CPU too.
    sys.meta_path.insert(0, Gate(is_closed=config.getoption("quick")))


@pytest.fixture(scope="session", autouse=True)
def stay_pure_if_quick(request):
    if not request.config.getoption("quick"):
        yield
        return

    start = subprocess.Popen.__init__

    def start_unless_python(process, args, *others, **options):
        if str(Path(sys.executable).parent) in str(args):  # The installed scripts are there too.
            pytest.skip("needs a second Python")
        start(process, args, *others, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", start_unless_python)
        patch.setattr(sqlite3, "connect", lambda *_, **__: pytest.skip("needs a database"))
        yield
    assert not GATED & set(sys.modules), "A test got past the gate, and loaded TensorFlow."
