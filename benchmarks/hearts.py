"""Compares the validation objective of a default search on Hearts with that of a constant.

    python benchmarks/hearts.py DATA_DIR

DATA_DIR holds training/xx.m and validation/xx.m. Exports are scored here by TensorFlow and numpy
alone, so the figures do not depend on hparam's own metrics.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from commands import outcome, python, report, search, settings

SHAPES = {"main": (52, 10), "score": (52,), "trick": (52,), "moon": (52, 3)}
OUTPUTS = {"score": "expected_score", "trick": "win_trick_prob", "moon": "moon_prob"}


def load(folder: Path) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Return the positions, where the legal plays are, and the targets of those plays."""
    arrays = {
        name: np.fromfile(folder / f"{name}_data.np.mmap", np.float32).reshape(-1, *shape)
        for name, shape in SHAPES.items()
    }
    legal = arrays["main"][:, :, 0] == 1
    return arrays["main"], legal, {name: arrays[name][legal].astype(float) for name in OUTPUTS}


def objective(targets: dict[str, np.ndarray], predicted: dict[str, np.ndarray]) -> float:
    score, trick = (np.sqrt(np.mean((targets[k] - predicted[k]) ** 2)) for k in ("score", "trick"))
    moon = targets["moon"]
    kl = np.sum(moon * np.log(np.where(moon > 0, moon, 1) / predicted["moon"].clip(1e-30)), axis=-1)
    return float(np.log(score / 13) + np.log(trick) + np.log(kl.mean()))


def score(model: str, positions: np.ndarray, legal: np.ndarray, targets: dict, start: int) -> float:
    """Return an export's objective on the rows from `start` on."""
    loaded = tf.saved_model.load(model)
    pieces = np.array_split(positions[start:], 32)
    outputs = [loaded.signatures["serving_default"](main_data=piece) for piece in pieces]
    predicted = {
        name: np.concatenate([each[output] for each in outputs])[legal[start:]]
        for name, output in OUTPUTS.items()
    }
    n_skipped = legal[:start].sum()
    return objective({name: values[n_skipped:] for name, values in targets.items()}, predicted)


def export_ensemble_of_first_half(study: Path) -> str:
    """Export an ensemble that is chosen on only the first half of the validation sample."""
    sample = dict(np.load(study / "sample.npz"))
    for head in range(len(OUTPUTS)):
        sample[f"weights_{head}"] *= sample[f"positions_{head}"] // 52 < sample["n_rows"] // 2
    np.savez(study / "sample.npz", **sample)
    return python(
        "-m", "hparam", "export", study, "--ensemble", "--out", study / "out"
    ).printed.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()

    validation = load(arguments.folder / "validation" / "xx.m")
    _, _, training = load(arguments.folder / "training" / "xx.m")
    means = {name: values.mean(axis=0) for name, values in training.items()}
    report(tool="constant", objective=objective(validation[2], means))

    with tempfile.TemporaryDirectory() as study:
        options = ["--data", "xx.m", "--trials", arguments.trials, "--study", study]
        run = search(*options, *settings(*arguments.set), cwd=arguments.folder)
        best = run.document["best"]["model"]
        report(tool="hparam", objective=score(best, *validation, start=0), **outcome(run, "rmse"))

        # A game's rows are adjacent, so skipping 500 rows keeps each game in one half.
        later = len(validation[0]) // 2 + 500
        ensemble = export_ensemble_of_first_half(Path(study))
        report(
            tool="hparam, on later games",
            best=score(best, *validation, start=later),
            ensemble=score(ensemble, *validation, start=later),
        )


if __name__ == "__main__":
    main()
