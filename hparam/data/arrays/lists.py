"""Sparse rows are lists of ids and of values. They are padded with zeros, which add nothing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.core.errors import HparamError

MAX_ENTRIES = 2**14


def padded(flat: NDArray[Any], lengths: NDArray[Any], source: object) -> NDArray[Any]:
    """Return (rows, longest) from all the rows' entries, one row after another."""
    longest = int(lengths.max(initial=1))
    if longest > MAX_ENTRIES:
        raise HparamError(
            f"{source} has a sparse row of {longest:,} entries, but the limit is {MAX_ENTRIES:,}. "
            "Keep each row's largest values."
        )
    rows = np.zeros((len(lengths), longest), flat.dtype)
    rows[np.arange(longest) < lengths[:, None]] = flat
    return rows
