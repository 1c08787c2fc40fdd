"""Small real data sets, and shortcuts for training on them."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import tomli_w

import hparam
from hparam.data.dataset import open_dataset

ROOT = Path(__file__).parent.parent
HPARAM = [sys.executable, "-m", "hparam"]
TINY = {"space.width": 8, "space.depth": 1, "schedule.max_epochs": 2}
TINY_TRIALS = ["--set", "space.width=[8,16]", "--set", "space.depth=[1,2]"]
TINY_TRIALS += ["--set", "schedule.max_epochs=2"]


def write_manifest(folder, **manifest):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "manifest.toml").write_text(tomli_w.dumps(manifest))
    return folder


def write_dataset(folder, arrays, heads, *, n_validation=None, missing=(), **manifest):
    """Save each array as one .npy file, whose last rows are the validation split."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in arrays.items():
        np.save(folder / f"{name}.npy", values)

    n_rows = len(arrays["x"])
    cut = n_rows - (n_validation or n_rows // 4)
    defaults = {
        "inputs": ["x"],
        "arrays": {name: {"file": f"{name}.npy", "missing": name in missing} for name in arrays},
        "heads": heads,
        "splits": {"training": {"range": [0, cut]}, "validation": {"range": [cut, n_rows]}},
    }
    return write_manifest(folder, **defaults | manifest)


def regression(folder, n_rows=400, noise=0.1, **options):
    random = np.random.default_rng(0)
    x = random.normal(size=(n_rows, 6)).astype(np.float32)
    y = 100 + 10 * (x[:, 0] - x[:, 1] ** 2 / 2 + noise * random.normal(size=n_rows))
    return write_dataset(folder, {"x": x, "y": y}, {"y": {"kind": "regression"}}, **options)


def every_head(folder, n_rows=600, under_masks=np.nan, **options):
    """Write two inputs, row weights and a head of each kind. Return the folder and the arrays."""
    random = np.random.default_rng(1)
    x = random.normal(size=(n_rows, 4, 3)).astype(np.float32)
    x[:, :, 0] = counts = random.random((n_rows, 4)) < 0.7
    extra = random.integers(0, 200, size=(n_rows, 2)).astype(np.uint8)
    legal = random.random((n_rows, 4)) < 0.7
    legal[::50] = False

    signal = x[:, :, 1].astype(np.float64)
    policy = np.exp(2 * signal) * legal
    policy /= np.maximum(policy.sum(axis=1, keepdims=True), 1e-30)
    arrays = {
        "x": x,
        "extra": extra,
        "legal": legal,
        "w": random.uniform(0.5, 2, size=n_rows),
        "amount": np.where(counts, signal * [1, 2, 30, 400] + 1000, under_masks),
        "price": np.exp(extra[:, 0] / 40),
        "chance": 1 / (1 + np.exp(-signal[:, :2])),
        "flag": signal[:, 0] > 0,
        "move": np.where(legal.any(axis=1), policy.argmax(axis=1), under_masks),
        "policy": np.where(legal, policy, under_masks).astype(np.float32),
    }
    heads = {
        "amount": {"kind": "regression", "mask": "x[:, :, 0]", "scale": 100},
        "price": {"kind": "regression", "transform": "log"},
        "chance": {"kind": "probability"},
        "flag": {"kind": "binary", "classes": ["no", "yes"]},
        "move": {"kind": "classes", "classes": 4, "mask": "legal", "weight": 2},
        "policy": {"kind": "distribution", "mask": "legal"},
    }
    write_dataset(folder, arrays, heads, inputs=["x", "extra"], row_weights="w", **options)
    return folder, arrays


def sparse_rows(folder):
    ids = np.random.default_rng(0).integers(0, 50, (400, 3))
    arrays = {"ids": ids, "values": np.ones(ids.shape), "y": ids.sum(axis=1) / 7}
    return hparam.prepare(arrays, out=folder, target="y", settings={"read.sparse.ids": "values"})


def hearts(root, n_rows=60):
    """Write random files in the paired layout, with the Hearts preset's names and shapes."""
    random = np.random.default_rng(2)
    for split in ("training", "validation"):
        folder = root / split / "xx.m"
        folder.mkdir(parents=True)
        arrays = {
            "main": random.random((n_rows, 52, 10)) < 0.2,
            "score": random.uniform(0, 26, (n_rows, 52)),
            "trick": random.random((n_rows, 52)),
            "moon": random.dirichlet([1, 1, 1], (n_rows, 52)),
        }
        for name, values in arrays.items():
            values.astype(np.float32).tofile(folder / f"{name}_data.np.mmap")
    return root / "xx.m"


def houses(n_rows=600):
    """Return a table with awkward names, a category, missing values, and two kinds of target."""
    random = np.random.default_rng(3)
    area = random.uniform(30, 200, n_rows).round(1)
    town = random.choice(["Århus", "Bern", "Cork"], n_rows)
    price = area * pd.Series(town).map({"Århus": 3, "Bern": 5, "Cork": 2})
    age = np.where(random.random(n_rows) < 0.1, np.nan, random.integers(0, 90, n_rows))
    size = np.where(area > 115, "large", "small")
    return pd.DataFrame(
        {"Area (m2)": area, "class": town, "Age": age, "price": price, "size": size}
    )


def idle_hook(params, history):
    return None


def run(*arguments, cwd):
    """Run the real command in a process of its own."""
    return subprocess.run([*HPARAM, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)


@contextmanager
def started(*arguments, through=(), **variables):
    """Start the real command, and make sure that it has ended afterwards."""
    # Tests that a shell runs in the background ignore Ctrl-C, and the command would inherit that.
    enable_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
        "env": os.environ | variables,
    }
    with subprocess.Popen(
        [*through, *HPARAM, *map(str, arguments)], preexec_fn=enable_ctrl_c, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_line(process, text):
    assert any(text in line for line in process.stderr)


def wait_until(condition):
    for _ in range(3600):
        if found := condition():
            return found
        time.sleep(0.05)
    raise AssertionError("It never happened.")


def benchmark(name, *arguments):
    command = [sys.executable, ROOT / f"benchmarks/{name}.py", *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout.splitlines()[-1])


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def outcomes(study):
    """Return all of a study's results, apart from times."""
    return [
        (
            t.params,
            t.state,
            t.reason,
            t.value,
            study.history(t.number).drop(columns="seconds").to_csv(),
        )
        for t in study.trials
    ]


def run_json(*arguments, cwd):
    finished = run(*arguments, "--json", cwd=cwd)
    assert finished.returncode == 0, finished.stderr
    return strict_json(finished.stdout)


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def prepared(text, name="rows.csv", **options):
    """Prepare a table from its text or its bytes, and open the data set."""
    path = Path(name)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_dataset(hparam.prepare(path, **{"out": f"{name}.m", "target": "y", **options}))


def column(dataset, name, split="validation"):
    """Return one stored column of a prepared table."""
    for array, spec in dataset.schema.arrays.items():
        if name in (spec.columns or ()):
            return dataset.splits[split].arrays[array][:, spec.columns.index(name)].tolist()
    return dataset.splits[split].arrays[dataset.schema.heads[name].array].tolist()
