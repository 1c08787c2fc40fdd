"""Compares portfolios, promotions and ensembles in seconds, on what `curves.py` has stored.

    python benchmarks/replay.py STORE_DIR [--size 6] [--seeds 20]

Every choice is made on out-of-fold predictions, and every figure is an error on test rows: the
geometric mean over the tables of its ratio to that of an ensemble of all the candidates. Each
table is judged with a portfolio that was chosen on other tables. Last comes the portfolio that all
the tables choose.

A promoted candidate gets its stored course of one unit, so this does not show what a finalist
gains from its greater length.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
from commands import report

from hparam.exporting.ensemble import greedy_picks
from hparam.study.sample import Sample
from hparam.study.stored import StoredStudy

N_GROUPS = 3
Members = tuple[int, ...]


class Table:
    """The stored runs on one data set."""

    def __init__(self, folder: Path) -> None:
        study = StoredStudy.find(folder)
        n_runs = len(list(folder.glob("candidate-*.npz")))
        runs = [dict(np.load(folder / f"candidate-{i}.npz")) for i in range(n_runs)]
        self.params = [json.loads(str(run["params"])) for run in runs]
        self.seconds = np.array([run["seconds"] for run in runs])
        self.predictions = {
            split: [run[split][0] for run in runs] for split in ("validation", "test")
        }
        test = Sample.load(folder / "test.npz", study.record.data_schema)
        self.elements = {"validation": study.sample.elements[0], "test": test.elements[0]}

        self.values = [self.error(each, "validation") for each in self.predictions["validation"]]
        self.curves = [run["curve"] / [study.record.budget.unit_rows, 1] for run in runs]
        self.picks = cache(self._picks)
        self.floors = {
            x: self.mean_error(self.picks(tuple(range(n_runs))), x) for x in self.elements
        }

    def error(self, predicted: np.ndarray, split: str) -> float:
        """Return the RMSE or the log-loss. hparam's scorer takes too long for its other metrics."""
        targets = self.elements[split].targets
        if not self.elements[split].head.rules.has_labels:
            return float(np.sqrt(np.mean((predicted - targets) ** 2)))
        if predicted.ndim == 1:
            right = np.where(targets == 1, predicted, 1 - predicted)
        else:
            right = predicted[np.arange(len(targets)), targets.astype(int)]
        return float(-np.log(np.maximum(right, 1e-7)).mean())

    def mean_error(self, picks: Sequence[int], split: str) -> float:
        return self.error(np.mean([self.predictions[split][i] for i in picks], axis=0), split)

    def ratio(self, picks: Sequence[int], split: str = "test") -> float:
        return self.mean_error(picks, split) / self.floors[split]

    def ranked(self, members: Members) -> list[int]:
        return sorted(members, key=self.values.__getitem__)

    def _picks(self, members: Members) -> list[int]:
        """Return the ensemble that a search would choose."""
        return greedy_picks(self.ranked(members), lambda x: self.mean_error(x, "validation"))

    def after(self, candidate: int, units: float) -> float:
        """Return a candidate's best value within so many units of training."""
        return min(value for at, value in self.curves[candidate] if at <= 1.01 * units)


def geometric_mean(ratios: Sequence[float]) -> float:
    return round(float(np.exp(np.mean(np.log(ratios)))), 4)


def choose_portfolio(tables: Sequence[Table], size: int) -> Members:
    """Keep adding the candidate that most lowers the errors of the ensemble and of the best."""

    def regret(members: Members) -> float:
        ratios = [x.ratio(x.picks(members), "validation") for x in tables]
        ratios += [x.ratio(x.ranked(members)[:1], "validation") for x in tables]
        return np.sqrt(np.log(ratios).clip(0) + 0.01).mean()  # No one table decides everything.

    chosen: Members = ()
    while len(chosen) < size:
        rest = [i for i in range(len(tables[0].params)) if i not in chosen]
        chosen += (min(rest, key=lambda i: regret((*chosen, i))),)
    return chosen


def promoted(table: Table, pool: list[int], stages: Sequence[tuple[float, int]]) -> Members:
    """Return who is left, if at each stage so many go on after so many units."""
    for units, n_kept in stages:
        pool = sorted(pool, key=lambda i: table.after(i, units))[:n_kept]
    return tuple(pool)


PROMOTIONS = {
    "none": [(0, 0)],
    "3 at random": [(0, 3)],
    "3 after a ninth": [(1 / 9, 3)],
    "7 after a ninth, then 3 after a third": [(1 / 9, 7), (1 / 3, 3)],
    "3 after all of it": [(1, 3)],
}
ENSEMBLES: dict[str, Callable[[Table, Members], Sequence[int]]] = {
    "the best alone": lambda table, members: table.ranked(members)[:1],
    "the mean of the best five": lambda table, members: table.ranked(members)[:5],
    "the mean of all": lambda table, members: members,
    "the search's": lambda table, members: table.picks(members),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("--size", type=int, default=6)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()

    tables = [Table(folder) for folder in sorted(arguments.store.iterdir())]
    portfolios = {}
    for group in range(N_GROUPS):
        judges = tables[group::N_GROUPS]
        chosen = choose_portfolio([x for x in tables if x not in judges], arguments.size)
        portfolios |= dict.fromkeys(judges, chosen)

    def shuffled(table: Table, seed: int, without: Members = ()) -> list[int]:
        others = [i for i in range(len(table.params)) if i not in without]
        return Random(seed).sample(others, len(others))

    runs = [(table, seed) for table in tables for seed in range(arguments.seeds)]
    for size in range(1, arguments.size + 1):
        chosen = [x.ratio(x.picks(portfolios[x][:size])) for x in tables]
        drawn = [x.ratio(x.picks(tuple(shuffled(x, seed)[:size]))) for x, seed in runs]
        report(portfolio=size, chosen=geometric_mean(chosen), at_random=geometric_mean(drawn))

    for name, stages in PROMOTIONS.items():
        ratios = {ensemble: [] for ensemble in ENSEMBLES}
        for table, seed in runs:
            pool = shuffled(table, seed, without=portfolios[table])[:16]
            members = portfolios[table] + promoted(table, pool, stages)
            for ensemble, choose in ENSEMBLES.items():
                ratios[ensemble].append(table.ratio(choose(table, members)))
        report(promoted=name, **{key: geometric_mean(x) for key, x in ratios.items()})

    for i in choose_portfolio(tables, arguments.size):
        seconds = geometric_mean([table.seconds[i] for table in tables])
        report(candidate=i, seconds=seconds, params=tables[0].params[i])


if __name__ == "__main__":
    main()
