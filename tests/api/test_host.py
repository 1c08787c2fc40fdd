"""hparam as a guest, in a user's program or notebook."""

import subprocess
import sys

import nbclient
import nbformat
import pytest

from tests import builders

KEEPS_LOGGING = """
import logging, sys

def state():
    root = logging.root
    return root.handlers[:], root.level, root.manager.disable, logging.getLoggerClass()

if sys.argv[1] == "configured":
    logging.basicConfig(level=logging.INFO, stream=sys.stdout)
before = state()

import numpy as np, hparam
x = np.random.default_rng(0).normal(size=(60, 3))
study = hparam.search((x, x[:, 0]), trials=1, settings={"schedule.max_epochs": 1}, quiet=True)
for kind in ("savedmodel", "onnx", "litert", "keras"):
    hparam.predict(hparam.export(study, format=kind), x)
hparam.report(study)
assert state() == before, state()
"""


@pytest.mark.slow
@pytest.mark.parametrize("host", ["plain", "configured"])
def test_the_hosts_logging_is_left_alone(host):
    command = [sys.executable, "-c", KEEPS_LOGGING, host]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout) == (0, ""), finished.stderr


@pytest.mark.slow
def test_the_example_notebook_runs_in_a_real_kernel(monkeypatch, tmp_path):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    notebook = nbformat.read(builders.ROOT / "docs/examples/diabetes.ipynb", as_version=4)
    searching = next(cell for cell in notebook.cells if "hparam.search(" in cell.source)
    notebook.cells.append(again := nbformat.v4.new_code_cell(searching.source))

    nbclient.NotebookClient(notebook, timeout=600).execute()

    for cell in (searching, again):
        bar, study = (x.data["text/html"] for x in cell.outputs if x.output_type != "stream")
        assert '<progress value="1.000"></progress> 10 of 10 trials' in bar
        assert study.count("<tr>") == 11
        assert "<svg" in study
    assert len(list(tmp_path.glob("studies/*"))) == 1
