"""Checks what default searches say mattered, on generated problems whose answer is known.

    python benchmarks/effects.py SCRATCH_DIR [PROBLEM...] [--seeds 10] [--set KEY=X]

`width` has 48 outputs that need as many independent directions, so a narrow net cannot fit them.
`depth` is the parity of three signs, which one hidden layer learns badly. `nothing` is pure noise.
A search is right if, of depth and width, it names that one first, and on noise if it names nothing.
Searches that SCRATCH_DIR holds already are not repeated.
"""

import argparse
from pathlib import Path

import numpy as np
from commands import python, report, search, settings

from hparam.review.effects import effects_of
from hparam.study.stored import StoredStudy

N_ROWS = 3000


def rotation(random: np.random.Generator, n_axes: int) -> np.ndarray:
    return np.linalg.qr(random.normal(size=(n_axes, n_axes)))[0]


def width(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x = random.normal(size=(N_ROWS, 48))
    return x, x @ rotation(random, 48)


def depth(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x = random.uniform(-1, 1, (N_ROWS, 3))
    return x, np.tanh(6 * x @ rotation(random, 3)).prod(axis=1)


def nothing(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return random.normal(size=(N_ROWS, 8)), random.normal(size=N_ROWS)


PROBLEMS = {"width": width, "depth": depth, "nothing": nothing}


def named(problem: str, seed: int, scratch: Path, options: list[str]) -> list[str]:
    """Return the parameters that a search says mattered, the most important first."""
    folder = scratch / f"{problem}-{seed}"
    rows, data, study = (folder / name for name in ("rows.npz", "data.m", "study"))
    if not data.exists():
        random = np.random.default_rng(seed)
        x, y = PROBLEMS[problem](random)
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(rows, x=x, y=y + random.normal(0, 0.05, y.shape))
        python("-m", "hparam", "prepare", rows, "--target", "y", "--out", data)
    search("--data", data, "--study", study, "--seed", seed, *options)
    effects = effects_of(StoredStudy.find(study))
    return [name for name, effect in effects.items() if effect.verdict == "matters"]


def is_right(problem: str, names: list[str]) -> bool:
    if problem == "nothing":
        return not names
    return [name for name in names if name in ("depth", "width")][:1] == [problem]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()

    scratch, options = arguments.scratch, settings(*arguments.set)
    for problem in arguments.problems:
        found = [named(problem, seed, scratch, options) for seed in range(arguments.seeds)]
        n_right = sum(is_right(problem, names) for names in found)
        report(problem=problem, n_right=n_right, n_seeds=len(found), named=found)


if __name__ == "__main__":
    main()
