"""Trains CatBoost with its defaults. It has the arguments and the output of keras_fit.py."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from catboost import CatBoostRegressor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()

    train, validation, (test_x, test_y) = (
        tuple(np.load(arguments.folder / f"{split}_{part}.npy") for part in "xy")
        for split in ("train", "validation", "test")
    )
    model = CatBoostRegressor(verbose=False, train_dir=str(arguments.out))
    model.fit(*train, eval_set=validation)
    rmse = float(np.sqrt(np.mean((model.predict(test_x) - test_y) ** 2)))
    print(json.dumps({"curve": [(time.time(), rmse)]}))


if __name__ == "__main__":
    main()
