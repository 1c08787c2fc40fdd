"""Measures the test accuracy of default searches on Adult or Fashion-MNIST.

    python benchmarks/accuracy.py adult DATA_DIR
    python benchmarks/accuracy.py fashion_mnist DATA_DIR --seeds 0 --time 10m

DATA_DIR is what the recipe of that name in data_prep/ reads.
"""

import argparse
import tempfile
from pathlib import Path

from commands import outcome, prepare, report, search


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipe", choices=["adult", "fashion_mnist"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--time", help="a time limit, in place of 50 trials")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        data = prepare(arguments.recipe, arguments.folder, Path(name, "data.m"))
        limit = ["--time", arguments.time] if arguments.time else []
        for seed in arguments.seeds:
            run = search("--data", data, "--study", Path(name, str(seed)), "--seed", seed, *limit)
            report(tool="hparam", data=arguments.recipe, seed=seed, **outcome(run, "accuracy"))


if __name__ == "__main__":
    main()
