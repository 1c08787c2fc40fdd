"""Passes training rows through the user's `augment` function, a batch at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing
from hparam.schema.schema import COUNTS, Rows, n_rows_in
from hparam.settings.functions import Function


def augmented(
    blocks: Iterator[Rows], augment: Function, *, seed: int, batch_size: int, rows_seen: int = 0
) -> Iterator[Rows]:
    """Each call gets a seed that depends only on `seed` and on how many rows came before."""
    for block in blocks:
        n_rows = n_rows_in(block)
        for start in range(0, n_rows, batch_size):
            batch = {n: x[start : start + batch_size] for n, x in block.items() if n != COUNTS}
            own_seed = np.random.SeedSequence([seed, rows_seen + start]).generate_state(1)[0] >> 1
            changed = augment({name: rows.copy() for name, rows in batch.items()}, int(own_seed))

            if not isinstance(changed, Mapping) or changed.keys() != batch.keys():
                raise HparamError(f"code.augment must return a dict of {listing(batch)}.")
            for name, rows in batch.items():
                _overwrite(rows, np.asarray(changed[name]), name)
        rows_seen += n_rows
        yield block


def _overwrite(rows: NDArray[Any], changed: NDArray[Any], name: str) -> None:
    if changed.shape != rows.shape:
        raise HparamError(
            f"code.augment turned {name!r} from shape {list(rows.shape)} into "
            f"{list(changed.shape)}. Have it keep every shape."
        )
    with np.errstate(invalid="ignore"):
        rows[...] = changed
    if rows.dtype.kind != "f" and not np.array_equal(rows, changed):
        raise HparamError(
            f"code.augment gave {name!r} values that its dtype, {rows.dtype}, cannot hold. "
            "Round and clip them, or store the array as floats."
        )
