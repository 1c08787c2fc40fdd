"""Opens data that may have grown or been replaced since it was last seen, for the same model."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hparam.core.errors import HparamError
from hparam.core.intake import Mark
from hparam.core.schema import Rows, Schema, n_rows_in
from hparam.data.checks import check_rows
from hparam.data.dataset import Dataset
from hparam.data.recoding import recoder
from hparam.data.split import Split

_MARKED_ROWS = 64
_INCIDENTAL: Any = {"arrays": {"__all__": {"file_name", "missing"}}}


def marks_of(dataset: Dataset) -> dict[str, Mark]:
    return {name: _mark(split, split.n_rows) for name, split in dataset.splits.items()}


def n_known_rows(split: Split, earlier: Mark | None) -> int:
    """Return how many of its first rows were seen before: all that were, or else none."""
    if earlier and earlier.n_rows <= split.n_rows and _mark(split, earlier.n_rows) == earlier:
        return earlier.n_rows
    return 0


def _mark(split: Split, n_rows: int) -> Mark:
    rows = split.take(np.linspace(0, n_rows - 1, _MARKED_ROWS, dtype=np.intp))
    digest = hashlib.sha256(b"".join(rows[name].tobytes() for name in sorted(rows)))
    return Mark(n_rows, digest.hexdigest()[:16])


def recoded(dataset: Dataset, schema: Schema, place: Path) -> Dataset:
    """Return the data as a model of `schema` is trained on it, or refuse it."""
    if dataset.schema.model_dump(exclude=_INCIDENTAL) == schema.model_dump(exclude=_INCIDENTAL):
        return replace(dataset, schema=schema)
    convert = recoder(dataset.schema, schema, place)

    def recode(rows: Rows) -> Rows:
        return {name: x.astype(schema.arrays[name].dtype) for name, x in convert(rows).items()}

    for name, values in convert(dataset.splits["training"].take(np.arange(1))).items():
        array = schema.arrays[name]
        is_lossless = np.can_cast(values.dtype, array.dtype) or np.dtype(array.dtype).kind == "f"
        if values.shape[1:] != array.shape or not is_lossless:
            raise HparamError(
                f"{place} does not suit the model: {name!r} has {values.dtype} rows of shape "
                f"{list(values.shape[1:])}, not {np.dtype(array.dtype)} of {list(array.shape)}. "
                "Write it as before."
            )
    splits = {name: replace(split, recode=recode) for name, split in dataset.splits.items()}
    return Dataset(dataset.source, schema, splits)


def check_new_rows(
    dataset: Dataset, n_known: Mapping[str, int], place: Path, pulse: Callable[[], None]
) -> None:
    for name, split in dataset.splits.items():
        first_row = n_known[name]
        for rows in replace(split, file_rows=split.file_rows[first_row:]).blocks():
            pulse()
            check_rows(rows, dataset.schema, Path(f"{place} ({name})"), first_row)
            first_row += n_rows_in(rows)
