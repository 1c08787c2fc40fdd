"""Adult (Kohavi and Becker; UCI, CC BY 4.0) as a data set.

    python data_prep/adult.py DATA_DIR adult.m

DATA_DIR holds adult.data and adult.test as published. A fifth of the first is for validation.
"""

import sys
from pathlib import Path

import hparam

COLUMNS = """
    age workclass fnlwgt education education_num marital_status occupation relationship race sex
    capital_gain capital_loss hours_per_week native_country income
""".split()  # noqa: SIM905


def prepare(source: Path, out: Path) -> Path:
    return hparam.prepare(
        source / "adult.data",
        out=out,
        target="income",
        test=source / "adult.test",
        settings={"read.names": COLUMNS, "prepare.validation_fraction": 0.2},
    )


if __name__ == "__main__":
    print(prepare(*map(Path, sys.argv[1:])))
