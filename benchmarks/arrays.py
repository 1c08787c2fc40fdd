"""Measures default searches of three minutes on a board, signals, a series and simulations.

    python benchmarks/arrays.py SCRATCH_DIR DATA_DIR...

Each DATA_DIR is named as in `ERRORS`. It has train/ and test/, each with x.npy and y.npy, except
that `etth1` has ETTh1.csv. The figures are computed here, from the models' predictions.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from commands import python, report, search, settings

WINDOW, HORIZON = 336, 96
ETT_ENDS = {"training": 8640, "validation": 11_520, "test": 14_400}


def accuracy(truth: np.ndarray, predicted: np.ndarray) -> float:
    return np.mean(np.unique(truth)[predicted.argmax(axis=-1)].ravel() == truth.ravel())


def relative_l2(truth: np.ndarray, predicted: np.ndarray) -> float:
    errors, sizes = (x.reshape(len(x), -1) for x in (predicted - truth, truth))
    return np.mean(np.linalg.norm(errors, axis=1) / np.linalg.norm(sizes, axis=1))


def rmse_over_spread(truth: np.ndarray, predicted: np.ndarray) -> float:
    return np.mean(np.sqrt(np.mean((predicted - truth) ** 2, axis=0)) / truth.std(axis=0))


def mse(truth: np.ndarray, predicted: np.ndarray) -> float:
    return np.mean((predicted - truth) ** 2)


ERRORS = {
    "connect4": accuracy,
    "mnist1d": accuracy,
    "osu_leaf": accuracy,
    "acsf1": accuracy,
    "etth1": mse,
    "turbine": rmse_over_spread,
    "darcy": relative_l2,
}


def prepare_rows(folder: Path, scratch: Path) -> tuple[Path, np.ndarray]:
    """Prepare the training rows alone. Return the test's inputs and its targets."""
    options = ["--target", "y", "--set", "prepare.test_fraction=0", "--out", scratch / "data.m"]
    python("-m", "hparam", "prepare", folder / "train", *options)
    return folder / "test/x.npy", np.load(folder / "test/y.npy")


def prepare_ett(folder: Path, scratch: Path) -> tuple[Path, np.ndarray]:
    """Follow the convention: channels are standardised, and a window may reach into any split."""
    series = pd.read_csv(folder / "ETTh1.csv", index_col=0).to_numpy()[: ETT_ENDS["test"]]
    training = series[: ETT_ENDS["training"]]
    series = ((series - training.mean(axis=0)) / training.std(axis=0)).astype(np.float32)
    cut = ETT_ENDS["validation"]
    np.save(scratch / "series.npy", series[:cut])
    np.save(scratch / "test.npy", series[cut - WINDOW : -HORIZON])

    changes = settings(
        f"prepare.window={WINDOW}",
        f"prepare.horizon={HORIZON}",
        f"prepare.validation_fraction={1 - ETT_ENDS['training'] / cut}",
        "prepare.test_fraction=0",
    )
    options = ["--target", "series", "--out", scratch / "data.m", *changes]
    python("-m", "hparam", "prepare", scratch / "series.npy", *options)
    truth = np.lib.stride_tricks.sliding_window_view(series[cut:], HORIZON, axis=0)
    return scratch / "test.npy", truth.transpose(0, 2, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()

    for folder in arguments.folders:
        scratch = arguments.scratch / f"{folder.name}-{arguments.seed}"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        inputs, truth = (prepare_ett if folder.name == "etth1" else prepare_rows)(folder, scratch)
        study, limits = scratch / "study", ["--time", "3m", "--seed", arguments.seed]
        run = search(
            "--data", scratch / "data.m", "--study", study, *limits, *settings(*arguments.set)
        )

        figures = {}
        for name, model in (("winner", run.document["best"]["model"]), ("ensemble", study)):
            python("-m", "hparam", "predict", model, inputs, "--out", scratch / f"{name}.npy")
            figures[name] = float(ERRORS[folder.name](truth, np.load(scratch / f"{name}.npy")))
        facts = {"counts": run.document["counts"], "params": run.document["best"]["params"]}
        report(data=folder.name, **figures, seconds=run.seconds, **facts)


if __name__ == "__main__":
    main()
