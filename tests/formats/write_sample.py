"""Write the sample of the current format:  python -m tests.formats.write_sample"""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import hparam
from hparam.migrations import FORMAT
from tests import builders

SPACE = {"depth": 1, "width": 4, "embedding": "none", "members": 1}
SPACE |= {"learning_rate": {"low": 0.01, "high": 0.05}}
SETTINGS = {"space": SPACE, "schedule.max_epochs": 5}


def write_sample():
    rows = builders.houses(80).drop(columns="size")
    rows["let"] = [f"{i % 50}%" for i in rows.index]
    rows["sold"] = pd.date_range("2024-01-01", periods=80).strftime("%d/%m/%Y")
    rows.to_csv("rows.csv", index=False)

    hparam.prepare("rows.csv", out="data.m", target="price")
    study = hparam.search("data.m", study="study", trials=2, workers=1, settings=SETTINGS)
    hparam.export(study, out="export", trial="best")
    hparam.train(study, out="trained", epochs=2, settings={"train.rows_per_export": 112})

    models = {"price": "export", "price_trained": "trained"}
    found = {name: hparam.predict(model, "rows.csv")["price"] for name, model in models.items()}
    pd.DataFrame(found).to_csv("predictions.csv", index=False)

    for path in [*Path().rglob("*.log"), *Path().rglob("*.lock")]:
        path.unlink()
    forget_folder()


def forget_folder():
    """Make the sample look as if it had been moved here from /elsewhere."""

    def moved(content):
        return content.replace(bytes(Path.cwd()), b"/elsewhere")

    for record in Path().rglob("*.json"):
        record.write_bytes(moved(record.read_bytes()))
    for checkpoint in Path().rglob("checkpoints/*.npz"):
        arrays = dict(np.load(checkpoint))
        arrays["outline"] = np.frombuffer(moved(arrays["outline"].tobytes()), np.uint8)
        np.savez(checkpoint, **arrays)


if __name__ == "__main__":
    folder = Path(__file__).with_name(str(FORMAT))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with contextlib.chdir(folder):
        write_sample()
