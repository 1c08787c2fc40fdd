"""The validation objective that a default search reaches on Hearts, beside a constant's.

    python benchmarks/hearts.py DATA_DIR

DATA_DIR holds training/xx.m and validation/xx.m. The winner is scored here by TensorFlow and numpy
alone, so the figure owes nothing to hparam's own metrics.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from commands import hparam, report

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=50)
    arguments = parser.parse_args()

    positions, legal, targets = load(arguments.folder / "validation" / "xx.m")
    _, _, training = load(arguments.folder / "training" / "xx.m")
    means = {name: values.mean(axis=0) for name, values in training.items()}
    report(tool="constant", objective=objective(targets, means))

    with tempfile.TemporaryDirectory() as study:
        command = ["search", "--data", "xx.m", "--trials", arguments.trials, "--study", study]
        summary, seconds = hparam(*command, cwd=arguments.folder)
        model = tf.saved_model.load(summary["best"]["model"])
        outputs = model.signatures["serving_default"](main_data=positions)

    predicted = {name: outputs[output].numpy()[legal] for name, output in OUTPUTS.items()}
    report(
        tool="hparam",
        seconds=seconds,
        objective=objective(targets, predicted),
        recorded=summary["best"]["value"],
        counts=summary["counts"],
        params=summary["best"]["params"],
    )


if __name__ == "__main__":
    main()
