"""Test RMSE and wall time of a default search on California housing, beside a peer's.

    python benchmarks/california.py DATA_DIR

DATA_DIR holds train.csv, validation.csv and test.csv with the target MedHouseVal, and the same
rows as {train,validation,test}_{x,y}.npy for the peer. hparam's time includes preparing the CSVs.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import pandas as pd
from commands import hparam, report, timed

PEER = Path(__file__).parent / "peers" / "keras_fit.py"


def run_hparam(data: Path, scratch: Path, trials: int, seed: int) -> tuple[float, float]:
    prepared, study = scratch / f"{seed}.m", scratch / f"study-{seed}"
    splits = ["--validation", data / "validation.csv", "--test", data / "test.csv"]
    _, preparing = hparam(
        "prepare", data / "train.csv", *splits, "--target", "MedHouseVal", "--out", prepared
    )
    summary, searching = hparam(
        "search", "--data", prepared, "--study", study, "--trials", trials, "--seed", seed
    )

    history = pd.read_csv(Path(summary["best"]["model"]).with_name("history.csv"))
    rmse, seconds = summary["test"]["value"], round(preparing + searching, 1)
    report(
        tool="hparam",
        seed=seed,
        seconds=seconds,
        test_rmse=rmse,
        counts=summary["counts"],
        batch_sizes=history["batch_size"].unique().tolist(),
        learning_rates=history["learning_rate"].unique().tolist(),
    )
    return rmse, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peers", type=Path, nargs="*", default=[PEER], help="scripts like ours")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        data, scratch, trials = arguments.folder, Path(name), arguments.trials
        runs = [run_hparam(data, scratch, trials, seed) for seed in range(arguments.seeds)]
        rmse, seconds = map(statistics.median, zip(*runs, strict=True))
        report(tool="hparam", seed="median", seconds=seconds, test_rmse=rmse)

        for i, peer in enumerate(arguments.peers):
            result, peer_seconds = timed(peer, data, "--trials", trials, "--out", scratch / str(i))
            share = round(seconds / peer_seconds, 3)
            report(
                tool=peer.name, seconds=peer_seconds, test_rmse=result["rmse"], hparam_time=share
            )


if __name__ == "__main__":
    main()
