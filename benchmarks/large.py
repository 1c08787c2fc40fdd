"""Measures what a time limit buys on a memmap of ten million rows (1.2 GB).

    python benchmarks/large.py SCRATCH_DIR

The rows have 30 normal inputs. The target is a rough function of five random mixtures of them and
of three single ones, plus noise whose RMSE is 0.1.
If SCRATCH_DIR has X.npy and Y.npy, those are used.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import psutil
from commands import outcome, python, report, search, settings

N_ROWS, N_INPUTS, N_BLOCKS = 10**7, 30, 50


def write_rows(folder: Path) -> None:
    random = np.random.default_rng(0)
    mixtures = random.normal(0, N_INPUTS**-0.5, (N_INPUTS, 5))
    folder.mkdir(parents=True, exist_ok=True)
    x = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (N_ROWS, N_INPUTS))

    targets = []
    for block in np.split(x, N_BLOCKS):
        random.standard_normal(dtype=np.float32, out=block)
        a, b, c, d, e = (block @ mixtures).T
        gate, gated, wave = block[:, :3].T
        terms = [b * np.sin(2 * a), abs(c), np.tanh(3 * d * e), np.where(gate > 0.5, gated, 0)]
        targets.append(sum(terms) + np.sin(3 * wave) + random.normal(0, 0.1, len(block)))
    x.flush()
    np.save(folder / "Y.npy", np.concatenate(targets).astype(np.float32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--time", default="2m")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()

    if not (arguments.folder / "Y.npy").exists():
        write_rows(arguments.folder)
    with tempfile.TemporaryDirectory() as name:
        data, files = Path(name, "data.m"), [arguments.folder / f"{x}.npy" for x in "XY"]
        python("-m", "hparam", "prepare", *files, "--target", "Y", "--out", data)
        options = ["--time", arguments.time, *settings(*arguments.set)]
        run = search("--data", data, "--study", Path(name, "study"), *options)

        # A trial's seconds are its steps and the evaluations between them.
        training = sum(trial["seconds"] or 0 for trial in run.trials)
        share = round(training / run.seconds / len(psutil.Process().cpu_affinity()), 2)
        report(training_share=share, **outcome(run, "rmse"))


if __name__ == "__main__":
    main()
