"""Varies blocks of training rows: by symmetries, by noise in signals, and by the user's function.

Each draw depends only on the seed and on the number of rows seen, so a resumed run repeats it.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing
from hparam.schema.schema import COUNTS, FOLD, UNIT, Rows, n_rows_in
from hparam.schema.statistics import InputStatistics
from hparam.settings.functions import Function
from hparam.space.parameters import Params

_EXTRAS = (COUNTS, FOLD, UNIT)

Variation = Callable[[Rows, np.random.Generator], None]
"""Changes a block in place."""


def varied(
    blocks: Iterator[Rows], variations: list[Variation], seed: int, rows_seen: int
) -> Iterator[Rows]:
    for block in blocks:
        random = np.random.default_rng([seed, rows_seen, len(variations)])
        for vary in variations:
            vary(block, random)
        rows_seen += n_rows_in(block)
        yield block


@dataclass(frozen=True, slots=True)
class SignalVariation:
    """Shifts, scales and adds noise to signals. All of a row's signals shift and scale together."""

    signals: Mapping[str, InputStatistics]
    params: Params
    forecast: Collection[str] = ()
    """The signals that are forecast. Their noise follows each window's own spread."""

    def __call__(self, block: Rows, random: np.random.Generator) -> None:
        params, n_rows = self.params, n_rows_in(block)
        shifts = params.shift * random.uniform(-1, 1, n_rows)
        factors = np.exp(params.scaling * random.standard_normal((n_rows, 1, 1), np.float32))

        for name, statistics in self.signals.items():
            stored = statistics.layout.by_position(np, block[name])
            float_type = np.promote_types(stored.dtype, np.float32)
            center, spread = np.array([statistics.center, statistics.spread], float_type)
            if name in self.forecast:
                spread = np.nan_to_num(stored.std(axis=1, keepdims=True, dtype=np.float64))
            values = _rolled(stored, shifts) if params.shift else stored
            if params.scaling:
                values = center + factors * (values - center)
            if params.noise:
                values = values + params.noise * spread * random.standard_normal(stored.shape, "f")
            stored[...] = _as_type(values, stored.dtype)


def _rolled(signals: NDArray[Any], shares: NDArray[np.float64]) -> NDArray[Any]:
    """Delay each signal by a share of its length. What leaves at one end enters at the other."""
    n_rows, n_steps = signals.shape[:2]
    sources = (np.arange(n_steps) - np.round(shares * n_steps).astype(np.intp)[:, None]) % n_steps
    return np.asarray(signals[np.arange(n_rows)[:, None], sources])


def _as_type(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Round and clip values, so that storing them does not wrap around or overflow."""
    if values.dtype == dtype:
        return values
    if dtype.kind == "f":
        return values.clip(np.finfo(dtype).min, np.finfo(dtype).max)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(np.float64).round().clip(low, high)


def augmented(
    blocks: Iterator[Rows], augment: Function, seed: int, batch_size: int, rows_seen: int
) -> Iterator[Rows]:
    """Apply `augment` to each batch, with a seed that depends only on `seed` and its position."""
    for block in blocks:
        for places in _batches(block, batch_size):
            batch = {name: x[places] for name, x in block.items() if name not in _EXTRAS}
            position = rows_seen + int(places[0])
            own_seed = np.random.SeedSequence([seed, position]).generate_state(1)[0] >> 1
            changed = augment({name: rows.copy() for name, rows in batch.items()}, int(own_seed))

            if not isinstance(changed, Mapping) or changed.keys() != batch.keys():
                raise HparamError(f"code.augment must return a dict of {listing(batch)}.")
            for name, rows in batch.items():
                _overwrite(rows, np.asarray(changed[name]), name)
                block[name][places] = rows
        rows_seen += n_rows_in(block)
        yield block


def _batches(block: Rows, batch_size: int) -> Iterator[NDArray[np.intp]]:
    """Yield the places of each batch's rows. None spans two folds, since `augment` may mix rows."""
    folds = block.get(FOLD, np.zeros(n_rows_in(block)))
    for fold in np.unique(folds):
        places = np.flatnonzero(folds == fold)
        yield from np.split(places, range(batch_size, len(places), batch_size))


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
