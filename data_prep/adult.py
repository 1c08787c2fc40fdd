"""Adult (Kohavi and Becker; UCI, CC BY 4.0) as a data set.

    python data_prep/adult.py DATA_DIR adult.m

DATA_DIR holds adult.data and adult.test as published. A fifth of the first is for validation.
"""

import sys
from pathlib import Path

import pandas as pd

import hparam

COLUMNS = """
    age workclass fnlwgt education education_num marital_status occupation relationship race sex
    capital_gain capital_loss hours_per_week native_country income
""".split()  # noqa: SIM905


def read(path: Path) -> pd.DataFrame:
    """The test file opens with a remark after a bar, and ends each label with a dot."""
    frame = pd.read_csv(path, names=COLUMNS, skipinitialspace=True, comment="|")
    return frame.assign(income=frame["income"].str.rstrip("."))


def prepare(source: Path, out: Path) -> Path:
    return hparam.prepare(
        read(source / "adult.data"),
        out=out,
        target="income",
        test=read(source / "adult.test"),
        settings={"prepare.validation_fraction": 0.2},
    )


if __name__ == "__main__":
    print(prepare(*map(Path, sys.argv[1:])))
