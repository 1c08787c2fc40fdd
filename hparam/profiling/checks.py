"""Refuses values that would silently break a search. Each error names the file and the row."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.base.messages import tracked
from hparam.data.split import FileRows, Split
from hparam.schema.schema import Rows, Schema, n_rows_in
from hparam.scoring.elements import Elements, select_elements

_FLOAT32_MAX = np.finfo(np.float32).max


@dataclass(frozen=True, slots=True)
class _Checker:
    """Checks one block of rows."""

    schema: Schema
    places: Mapping[str, object]
    """Where each array comes from."""
    row_numbers: FileRows
    """Each row's number in its file."""

    def check(self, rows: Rows, inputs: list[str]) -> dict[str, Elements]:
        """Check the named inputs, masks, weights and targets. Return each head's used elements."""
        schema = self.schema
        for name in (*inputs, *schema.sparse_pairs.values()):
            self._check_input(name, rows[name])

        for mask in (head.mask for head in schema.heads.values() if head.mask):
            flags = mask.select(rows)
            self._refuse(mask.array, flags, ~np.isfinite(flags), "A mask must hold 0 or 1.")

        if schema.row_weights:
            weights = rows[schema.row_weights]
            is_valid = (weights >= 0) & (weights <= _FLOAT32_MAX)
            self._refuse(schema.row_weights, weights, ~is_valid, "A weight must be 0 or more.")

        used = {}
        for name, head in schema.heads.items():
            elements = used[name] = select_elements(schema, head, rows)
            self._require_numbers(head.array, elements.targets, elements)
            checks = head.rules.check_targets(head, elements.targets, elements.legal)
            for values, is_bad, rule in checks:
                self._refuse(head.array, values, is_bad, f"The head {name!r} {rule}.", elements)
        return used

    def _check_input(self, name: str, values: NDArray[Any]) -> None:
        array = self.schema.arrays[name]
        if array.categories:
            is_unknown = (values < 0) | (values > [len(names) for names in array.categories])
            self._refuse(name, values, is_unknown, "Add that code's category to the manifest.")
        elif array.sparse:
            cure = f"An id must be at least 0, and less than arrays.{name}.sparse.n_ids."
            self._refuse(name, values, (values < 0) | (values >= array.sparse.n_ids), cure)
        else:
            self._require_numbers(name, values)

    def _require_numbers(
        self, array: str, values: NDArray[Any], elements: Elements | None = None
    ) -> None:
        if values.dtype.kind != "f" or (np.abs(values) <= _FLOAT32_MAX).all():
            return

        if not self.schema.arrays[array].missing:
            cure = f"Correct it, or set arrays.{array}.missing = true if NaN means missing."
            self._refuse(array, values, np.isnan(values), cure, elements)
        cure = "Models compute with finite float32 numbers, so replace it."
        self._refuse(array, values, np.abs(values) > _FLOAT32_MAX, cure, elements)

    def _refuse(
        self,
        array: str,
        values: NDArray[Any],
        is_bad: NDArray[np.bool_],
        cure: str,
        elements: Elements | None = None,
    ) -> None:
        """Raise for the first bad value. The first axis is rows, or `elements` if given."""
        if not is_bad.any():
            return

        first = tuple(np.argwhere(is_bad)[0].tolist())
        row, within = first[0], first[1:]
        if elements:
            element = np.unravel_index(elements.columns[row], elements.head.shape)
            row, within = int(elements.rows[row]), (*map(int, element), *within)

        place = f"row {self.row_numbers[row]:,} (counting from 0)"
        place += f", position {list(within)}" if within else ""
        raise HparamError(f"{self.places[array]}: {place} has {values[first]:g}. {cure}")


def checked_blocks(
    schema: Schema, split: Split, *, is_whole: bool
) -> Iterator[tuple[Rows, FileRows, dict[str, Elements]]]:
    """Check each block, and yield it with its rows' numbers in their file and its used elements.

    Only a whole split must have a usable target for each head.
    """
    row_numbers, unused = split.file_rows, list(schema.heads)
    for rows in tracked(split.blocks(), "Checking", n_rows_in, split.n_rows):
        by_head = _Checker(schema, split.files, row_numbers).check(rows, schema.inputs)
        yield rows, row_numbers, by_head
        row_numbers = row_numbers[n_rows_in(rows) :]
        unused = [name for name in unused if len(by_head[name].targets) == 0]

    if is_whole and unused:
        raise HparamError(
            f"{split.files[schema.heads[unused[0]].array]}: every target of the head "
            f"{unused[0]!r} is masked, missing or of weight 0. Check its values and its mask."
        )


def check_split(schema: Schema, split: Split, *, is_whole: bool) -> None:
    deque(checked_blocks(schema, split, is_whole=is_whole), maxlen=0)


def check_rows(rows: Rows, schema: Schema, place: Path, first_row: int) -> None:
    """Check rows that were recoded for a model. Unknown ids are allowed: the model ignores them."""
    row_numbers = range(first_row, first_row + n_rows_in(rows))
    dense = [name for name in schema.inputs if schema.arrays[name].is_dense]
    _Checker(schema, dict.fromkeys(rows, place), row_numbers).check(rows, dense)


def check_source(blocks: Iterable[Rows], schema: Schema, places: Mapping[str, str]) -> None:
    """Check all the rows of one source. `places` says where each array comes from."""
    n_done = 0
    for rows in blocks:
        row_numbers = range(n_done, n_done + n_rows_in(rows))
        _Checker(schema, places, row_numbers).check(rows, schema.inputs)
        n_done = row_numbers.stop
