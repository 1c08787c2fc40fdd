"""Measures a default search on Hearts, and then a small student beside a search for a small model.

    python benchmarks/hearts.py SCRATCH_DIR DATA_DIR [--student]

DATA_DIR holds training/xx.m and validation/xx.m. The searches get only the earlier half of the
validation games, so the later half chooses nothing. Exports are scored here by TensorFlow and numpy
alone. Runs that SCRATCH_DIR holds already are not repeated.
"""

import argparse
from pathlib import Path

import numpy as np
import tensorflow as tf
from commands import kept, outcome, python, report, search, settings

from hparam.exporting.card import CARD, Card

SHAPES = {"main": (52, 10), "score": (52,), "trick": (52,), "moon": (52, 3)}
OUTPUTS = {"score": "expected_score", "trick": "win_trick_prob", "moon": "moon_prob"}
SMALL = settings("max_parameters=25000")
GAP_ROWS = 500  # A game's rows are adjacent, so no game is on both sides of such a gap.
N_BLOCKS = 20

Arrays = dict[str, np.ndarray]


def load(folder: Path) -> Arrays:
    return {
        name: np.fromfile(folder / f"{name}_data.np.mmap", np.float32).reshape(-1, *shape)
        for name, shape in SHAPES.items()
    }


def save(arrays: Arrays, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in arrays.items():
        if not (path := folder / f"{name}_data.np.mmap").exists():
            values.tofile(path)


def part(arrays: Arrays, rows: slice | np.ndarray) -> Arrays:
    return {name: values[rows] for name, values in arrays.items()}


def of_legal_plays(arrays: Arrays, positions: np.ndarray) -> Arrays:
    legal = positions[:, :, 0] == 1
    return {name: arrays[name][legal].astype(float) for name in OUTPUTS}


def objective(targets: Arrays, predicted: Arrays) -> float:
    score, trick = (np.sqrt(np.mean((targets[k] - predicted[k]) ** 2)) for k in ("score", "trick"))
    moon = targets["moon"]
    kl = np.sum(moon * np.log(np.where(moon > 0, moon, 1) / predicted["moon"].clip(1e-30)), axis=-1)
    return float(np.log(score / 13) + np.log(trick) + np.log(kl.mean()))


def score(model: Path | str, rows: Arrays, n_blocks: int = 1) -> np.ndarray:
    """Return an export's objective on each block of the rows."""
    loaded, values = tf.saved_model.load(str(model)), []
    for places in np.array_split(np.arange(len(rows["main"])), n_blocks):
        block = part(rows, places)
        pieces = np.array_split(block["main"], 32)
        outputs = [loaded.signatures["serving_default"](main_data=piece) for piece in pieces]
        predicted = {n: np.concatenate([each[x] for each in outputs]) for n, x in OUTPUTS.items()}
        values.append(objective(*(of_legal_plays(x, block["main"]) for x in (block, predicted))))
    return np.array(values)


def searched(scratch: Path, name: str, *options: object) -> dict:
    """Search, and export the study's model."""
    run = search("--data", "xx.m", "--study", scratch / name, *options, cwd=scratch)
    python("-m", "hparam", "export", name, "--out", f"{name}-model", cwd=scratch)
    return {"winner": run.document["best"]["model"], **outcome(run, "rmse")}


def distilled(scratch: Path) -> dict:
    run = python(
        "-m", "hparam", "train", "study", "--distill", "--out", "student", *SMALL, cwd=scratch
    )
    return {"seconds": run.seconds, "cpu_seconds": run.cpu_seconds}


def measured(model: Path, rows: Arrays) -> dict:
    n_weights = sum(member.n_parameters for member in Card.load(model / CARD).members)
    return {"n_weights": n_weights, "later_games": score(model, rows).item()}


def compare_small_models(scratch: Path, search_seconds: float, later: Arrays) -> None:
    """Give a search for a small model the time that the student and its teacher took together."""
    student, rival = scratch / "student" / "1", scratch / "small-model" / "1"
    cost = kept(scratch / "student.json", distilled, scratch)
    report(tool="student", **cost, **measured(student, later))

    limit = ["--time", f"{search_seconds + cost['seconds']:.0f}s"]
    run = kept(scratch / "small.json", searched, scratch, "small", *limit, *SMALL)
    report(tool="small search", seconds=run["seconds"], **measured(rival, later))

    gains = score(rival, later, N_BLOCKS) - score(student, later, N_BLOCKS)
    report(student_gains=gains.mean(), se=gains.std(ddof=1) / np.sqrt(N_BLOCKS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--student", action="store_true")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    scratch = arguments.scratch.absolute()

    training, validation = (load(arguments.folder / x / "xx.m") for x in ("training", "validation"))
    half = len(validation["main"]) // 2
    save(training, scratch / "training" / "xx.m")
    save(part(validation, slice(half)), scratch / "validation" / "xx.m")
    later = part(validation, slice(half + GAP_ROWS, None))

    means = {n: x.mean(axis=0) for n, x in of_legal_plays(training, training["main"]).items()}
    report(
        tool="constant", objective=objective(of_legal_plays(validation, validation["main"]), means)
    )

    run = kept(scratch / "study.json", searched, scratch, "study", *settings(*arguments.set))
    on_all, on_later = (score(run["winner"], rows).item() for rows in (validation, later))
    report(tool="winner", objective=on_all, later_games=on_later, **run)
    report(tool="the study's model", **measured(scratch / "study-model" / "1", later))
    if arguments.student:
        compare_small_models(scratch, run["seconds"], later)


if __name__ == "__main__":
    main()
