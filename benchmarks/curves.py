"""Trains random configurations on tables, and stores what `replay.py` needs of each.

    python benchmarks/curves.py STORE_DIR DATA_SET... [--candidates 36]

Each data set is a prepared table with a test split, and is small enough for folds. A candidate
trains for one unit, as a trial does. Its learning curve and its predictions are stored, both out
of fold and for the test rows. Runs that STORE_DIR holds already are not repeated.
"""

import argparse
import json
import time
from pathlib import Path
from random import Random

import numpy as np

from hparam.pools.resources import Resources
from hparam.runs.request import Request
from hparam.searching.new_study import create_study
from hparam.settings.functions import Functions
from hparam.settings.overrides import Overrides
from hparam.space.parameters import Params
from hparam.study.folders import StudyFolder
from hparam.study.sample import Sample
from hparam.worker.main import start_for_training


def candidate(number: int) -> dict:
    """Return a configuration as the portfolio lists it: its width is for a model without folds."""
    random = Random(number)

    def log_uniform(low: float, high: float) -> float:
        return float(f"{low * (high / low) ** random.random():.2g}")

    members = random.choice([2, 2, 2, 4])
    is_muon, is_regularised = random.random() < 0.7, random.random() < 0.75
    return {
        "depth": random.choice([2, 3, 3, 4]),
        "width": random.choice([64, 96, 128] if members == 4 else [96, 128, 128, 192]),
        "members": members,
        "activation": random.choice(["relu", "relu", "silu", "gelu", "elu"]),
        "optimizer": "muon" if is_muon else "adamw",
        "learning_rate": log_uniform(0.01, 0.05) if is_muon else log_uniform(0.007, 0.04),
        "weight_decay": log_uniform(0.06, 0.7) if is_regularised else log_uniform(0.01, 0.1),
        "dropout": random.choice([0.0, 0.1, 0.2, 0.35]) if is_regularised else 0.0,
        "category_dropout": random.choice([0.0, 0.05, 0.15]) if is_regularised else 0.0,
        "embedding": random.choice(["none", *["piecewise"] * 6, "fourier", "fourier"]),
        "embedding_size": random.choice([2, 4, 4, 8]),
        "bins": random.choice([7, 15, 31, 63, 255]),
        "frequency": log_uniform(0.1, 1.0),
    }


def open_table(data: Path, folder: StudyFolder):
    """Return a worker's view of a study on the table. The study has no trials."""
    from hparam.worker.context import StudyContext

    if not folder.exists():
        with folder.locked():
            create_study(folder, Request(data, [], Overrides.gather(None)), Resources.detect())
    return StudyContext(folder)


def record(context, number: int, out: Path) -> None:
    from hparam.training.loop import Limits

    study, point = context.record, candidate(number)
    point["width"] = 16 * round(point["width"] / study.n_folds ** (1 / 3) / 16)
    params = Params.at(context.study.family.in_effect(point | {"category_encoding": "target"}))
    session, splits = context.new_session(params, Functions(), seed=number), context.splits()
    cost = context.relative_cost(session.learner, Functions())
    session.learner.step()  # Tracing is not training.

    loop = session.loop(limits=Limits(max_rows=study.budget.rows_allowed(1, cost, study.plan)))
    state, started = loop.begin(splits, params.learning_rate), time.process_time()
    loop.run(state, splits, study.budget.rows_screened(cost, study.plan, study.settings))
    seconds = time.process_time() - started

    session.learner.averaged.set_weights(state.best_weights)
    test_rows = context.dataset.splits["test"].sample(10**6)
    test = Sample.of(study.data_schema, test_rows)
    test.save(out.with_name("test.npz"))
    np.savez(
        out,
        curve=[(each.rows_seen, each.value) for each in state.progress.history],
        seconds=seconds,
        validation=context.study.sample.pick(session.learner.predict(context.sample_rows.arrays)),
        test=test.pick(session.learner.predict(test_rows)),
        params=json.dumps(candidate(number)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("data_sets", type=Path, nargs="+")
    parser.add_argument("--candidates", type=int, default=36)
    arguments = parser.parse_args()

    start_for_training()
    for data in arguments.data_sets:
        folder = StudyFolder(arguments.store / data.stem)
        context = open_table(data, folder)
        for number in range(arguments.candidates):
            if not (out := folder.path / f"candidate-{number}.npz").exists():
                record(context, number, out)


if __name__ == "__main__":
    main()
