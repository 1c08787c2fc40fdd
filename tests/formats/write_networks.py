"""Write a study of every network, and a killed search:  python tests/formats/write_networks.py

They go to `networks-N/` and `killed-N.zip`, where N is the format of the hparam that Python finds.
This imports nothing from the tests, so `PYTHONPATH` can name a release.
"""

import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import hparam
from hparam.base.records import FORMAT

TINY = {"depth": 2, "width": 4, "learning_rate": 0.05, "embedding_size": 2}
N_ROWS = 120
N_PREDICTED = 12


def normal(*shape):
    return np.random.default_rng(0).normal(size=(N_ROWS, *shape)).astype(np.float32)


def table():
    x, town = normal(2), np.resize(["Bern", "Cork", "Oslo"], N_ROWS)
    rows = pd.DataFrame({"a": x[:, 0], "b": np.where(x[:, 1] > 1.3, np.nan, x[:, 1]), "town": town})
    rows["y"] = 50 + 10 * x[:, 0] + 5 * (town == "Cork")
    space = {"embedding": ["piecewise", "fourier", "periodic"], "members": 2}
    trials = [{"embedding": "fourier"}, {"embedding": "periodic"}]
    return rows, {"folds": 1, "space": space, "enqueue": trials}


def encoded():
    """Some of the 130 shops have one row, and others have dozens."""
    random = np.random.default_rng(0)
    shop = random.permutation(np.concatenate([np.arange(130), random.integers(0, 12, 370)]))
    day = random.integers(0, 3, len(shop))
    rows = pd.DataFrame({"shop": [f"s{x}" for x in shop], "day": [f"d{x}" for x in day]})
    rows["y"] = (20 + 3 * (shop % 4) + day + random.normal(size=len(shop))).round(2)
    space = {"category_encoding": "target", "members": 2}
    return rows, {"folds": 3, "space": space, "prepare.kinds.shop": "category"}


def sparse():
    ids = np.random.default_rng(0).integers(0, 20, (N_ROWS, 3))
    rows = {"ids": ids, "values": np.ones(ids.shape), "y": ids.sum(axis=1) / 7}
    return rows, {"folds": 2, "read.sparse.ids": "values"}


def items():
    x = normal(4, 2)
    rows = {"x": x, "side": x[:, 0] * 2, "y": 3 * x[:, :, 0] + x[:, :1, 1]}
    trials = [{"mixing": "residual"}]
    return rows, {"folds": 1, "space": {"mixing": ["shared", "residual"]}, "enqueue": trials}


def signal():
    x = normal(16).cumsum(axis=1)
    return {"x": x, "y": x[:, -1]}, {"folds": 1, "enqueue": [{"body": "conv1d"}]}


def steps():
    x = normal(12, 1)
    return {"x": x, "y": 3 * x[:, :, 0]}, {"folds": 1, "body": "conv1d"}


def planes():
    board, image = normal(3, 4, 2), normal(16, 16, 1)
    return {"board": board, "image": image, "y": board.sum(axis=(1, 2, 3))}, {"folds": 1}


def field():
    x = normal(9, 9, 1)
    return {"x": x, "y": 3 * x[..., 0]}, {"folds": 1, "space": {"depth": 1}}


def forecast():
    step = np.arange(N_ROWS)
    rows = pd.DataFrame({"y": 100 + step + 9 * np.sin(step), "heat": normal()})
    rows["shift"] = np.resize(["day", "night"], N_ROWS)
    trials = [{"body": body} for body in ("linear", "conv1d", "mlp")]
    return rows, {"prepare.window": 8, "prepare.horizon": 2, "enqueue": trials}


def planned():
    rows, _ = forecast()
    rows = rows.assign(day=pd.date_range("2024", periods=N_ROWS), y=rows.y.round())
    known = {"prepare.known": ["heat", "shift"], "prepare.group": "shop"}
    shops = pd.concat([rows.assign(shop=name) for name in ("north", "south")])
    return shops, {"prepare.window": 8, "prepare.horizon": 2} | known


def prepared(rows, settings):
    """Write `data.m`, and return the settings of its search."""
    own = {key: x for key, x in settings.items() if key.startswith(("prepare.", "read."))}
    hparam.prepare(rows, out="data.m", target="y", settings=own)
    others = {key: x for key, x in settings.items() if key not in own}
    return others | {"space": TINY | settings.get("space", {}), "prune": False}


def write_study(rows, settings):
    """Write a study, some rows to predict, and each trial's predictions for them."""
    settings = prepared(rows, settings) | {"schedule.max_epochs": 8}
    n_trials = 1 + len(settings.get("enqueue", []))
    study = hparam.search("data.m", study="study", trials=n_trials, workers=1, settings=settings)

    if isinstance(rows, dict):
        source = "rows.npz"
        np.savez(source, **{name: x[:2] for name, x in rows.items() if name != "y"})
    else:
        source = "rows.csv"
        rows[:N_PREDICTED].to_csv(source, index=False)
    for model in Path("study/trials").glob("*/model"):
        number = int(model.parent.name[:4])
        hparam.predict(model, source).to_csv(f"predictions-{number}.csv", index=False)

    if "category_encoding" in settings["space"]:
        hparam.export(study, out="export")
    else:
        Path("study/study.db").unlink()


def write_killed_search():
    """Kill a search and its worker, once the checkpoint of its trial holds two evaluations."""
    rows, settings = encoded()
    del settings["folds"]
    settings = prepared(rows, settings) | {"schedule.max_epochs": 60, "checkpoint_interval": 0.001}
    settings |= {"schedule.patience": 60, "schedule.rows_per_evaluation": 425}
    call = f"hparam.search('data.m', study='study', trials=1, workers=1, settings={settings})"

    with subprocess.Popen([sys.executable, "-c", f"import hparam; {call}"]) as search:
        while n_saved_evaluations() < 2:
            assert search.poll() is None, "The search ended before it could be killed."
            time.sleep(0.01)
        for process in [*psutil.Process(search.pid).children(recursive=True), search]:
            process.kill()

    holder = Path("study/holder.json")
    elsewhere = {"user": "someone", "host": "elsewhere"}
    holder.write_text(json.dumps(json.loads(holder.read_text()) | elsewhere))


def n_saved_evaluations():
    for checkpoint in Path("study").glob("attempts/*/*/checkpoint.npz"):
        outline = json.loads(np.load(checkpoint)["outline"].tobytes())
        return len(outline["loop"]["progress"]["history"])
    return 0


def tidy():
    """Remove what no test reads, and make the sample look as if it came from /elsewhere."""
    for path in [*Path().rglob("*.log"), *Path().rglob("*.lock"), *Path().rglob("*.draft")]:
        path.unlink()
    for record in Path().rglob("*.json"):
        record.write_bytes(record.read_bytes().replace(bytes(Path.cwd()), b"/elsewhere"))
    for path in Path().rglob("study.db"):
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript("PRAGMA journal_mode=DELETE; PRAGMA page_size=512; VACUUM")


@contextlib.contextmanager
def sample(name):
    """Zip what the block writes into the current folder. Graphs shrink to a sixth."""
    place = Path(__file__).absolute().parent / name
    with tempfile.TemporaryDirectory() as draft, contextlib.chdir(draft):
        yield
        tidy()
        shutil.make_archive(str(place), "zip")


if __name__ == "__main__":
    for network in (table, encoded, sparse, items, signal, steps, planes, field, forecast, planned):
        with sample(f"networks-{FORMAT}/{network.__name__}"):
            write_study(*network())
    with sample(f"killed-{FORMAT}"):
        write_killed_search()
