"""Measures test RMSE against time on California housing, for hparam, its peers and ablations.

    python benchmarks/california.py DATA_DIR > california.jsonl

DATA_DIR holds train.csv, validation.csv and test.csv with the target MedHouseVal, and the same
rows as {train,validation,test}_{x,y}.npy for the peers.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from commands import Run, outcome, prepare, python, report, search

import hparam

PEERS = ["keras_fit", "hyperband", "boosted_trees"]
SIDES = ["low", "high"]
ABLATIONS = {
    "growth": "schedule.growth=none",
    "embeddings": "space.embedding=none",
    "averaging": "optimizer.average_decay=0",
    "pruning": "prune=false",
    "tpe": "sampler=random",
}


def curve(run: Run, test: pd.DataFrame) -> list[tuple[float, float]]:
    """Return when each new best on validation was exported, and its test RMSE."""
    study = hparam.load_study(run.document["study"])
    database = optuna.load_study(study_name=None, storage=f"sqlite:///{study.path / 'study.db'}")
    ends = [trial.datetime_complete.timestamp() - run.started for trial in database.trials]

    points, best = [], np.inf
    for seconds, trial in sorted(zip(ends, study.trials, strict=True), key=lambda pair: pair[0]):
        if trial.state == "complete" and trial.value < best:
            best = trial.value
            errors = hparam.predict(trial.model, test)["MedHouseVal"] - test["MedHouseVal"]
            points.append((round(seconds, 1), float(np.sqrt(np.mean(errors**2)))))
    return [*points, (run.seconds, points[-1][1])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--without", nargs="*", choices=ABLATIONS, default=list(ABLATIONS))
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        test = pd.read_csv(arguments.folder / "test.csv")
        data = prepare("california", arguments.folder, scratch / "data.m")

        seconds = []
        for seed in arguments.seeds:
            run = search("--data", data, "--study", scratch / str(seed), "--seed", seed)
            seconds.append(run.seconds)
            bounds = hparam.predict(run.document["study"], test, interval=0.9)
            covered = test["MedHouseVal"].between(*(bounds[f"MedHouseVal:{x}"] for x in SIDES))
            figures = outcome(run, "rmse") | {"coverage": covered.mean()}
            report(tool="hparam", seed=seed, **figures, curve=curve(run, test))

        for peer in arguments.peers:
            script = Path(__file__).parent / "peers" / f"{peer}.py"
            run = python(script, arguments.folder, "--out", scratch / peer)
            points = [(round(at - run.started, 1), rmse) for at, rmse in run.document["curve"]]
            report(tool=peer, seconds=run.seconds, test=points[-1][1], curve=points)

        for default in arguments.without:
            # Unpruned trials are slow, so they get only the time that the default searches took.
            limit = (
                ["--time", statistics.median(seconds)] if default == "pruning" and seconds else []
            )
            options = ["--study", scratch / default, "--set", ABLATIONS[default], *limit]
            run = search("--data", data, *options)
            report(tool=f"hparam without {default}", seed=0, **outcome(run, "rmse"))


if __name__ == "__main__":
    main()
