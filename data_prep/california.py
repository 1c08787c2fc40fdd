"""California housing (Pace and Barry, 1997) as a data set.

    python data_prep/california.py DATA_DIR california.m

DATA_DIR holds train.csv, validation.csv and test.csv, with the columns of scikit-learn's
`fetch_california_housing`. Given one such CSV file in its place, the rows are split at random.
"""

import sys
from pathlib import Path

import hparam


def prepare(source: Path, out: Path) -> Path:
    if source.is_file():
        return hparam.prepare(source, out=out, target="MedHouseVal")
    held_out = {split: source / f"{split}.csv" for split in ("validation", "test")}
    return hparam.prepare(source / "train.csv", out=out, target="MedHouseVal", **held_out)


if __name__ == "__main__":
    print(prepare(*map(Path, sys.argv[1:])))
