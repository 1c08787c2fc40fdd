"""A few rows on which an export is compared with the trained model, even with the data gone."""

from pathlib import Path

import numpy as np

from hparam.base import archive
from hparam.schema.schema import Rows, Schema, n_rows_in

_N_ROWS = 64
_MOST_VALUES = 2**18


def choose_rows(schema: Schema, rows: Rows) -> Rows:
    """In a table, the last of them has only gaps and unseen categories."""
    row_values = sum(schema.arrays[name].size for name in schema.served_arrays)
    n_rows = min(max(_MOST_VALUES // row_values, 2), _N_ROWS)
    picks = np.linspace(0, n_rows_in(rows) - 1, n_rows, dtype=np.intp)

    chosen = {name: rows[name][picks] for name in schema.served_arrays}
    for name, values in chosen.items():
        if schema.arrays[name].categories:
            values[-1] = 0
        elif schema.arrays[name].columns and values.dtype.kind == "f":
            values[-1] = np.nan
    return chosen


def save_rows(rows: Rows, path: Path) -> None:
    archive.save(list(rows.items()), path)


def load_rows(path: Path) -> Rows:
    with archive.reading(path):
        return dict(archive.load(list[tuple[str, np.ndarray]], path))
