"""Selects the elements of a head's target that count: not masked, not missing, not of weight 0."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hparam.schema.kinds import Floats
from hparam.schema.schema import UNIT, Head, Rows, Schema


@dataclass(frozen=True, kw_only=True, slots=True)
class Elements:
    """The m elements that count in some rows. Masked values are never included."""

    head: Head
    n_rows: int
    positions: NDArray[np.intp]
    """(m,) indices into the n_rows * n_elements elements."""
    targets: Floats
    """(m,), or (m, n_classes) for a distribution, whose illegal entries are 0."""
    weights: Floats
    legal: NDArray[np.bool_] | None
    """(m, n_classes), if the head has a mask on its classes."""
    units: NDArray[Any] | None = None
    """(n_rows,), unless each row is independent."""

    @property
    def rows(self) -> NDArray[np.intp]:
        return self.positions // self.head.n_elements

    @property
    def columns(self) -> NDArray[np.intp]:
        return self.positions % self.head.n_elements

    def perfect_predictions(self) -> Floats:
        rules = self.head.rules
        if rules.has_labels and rules.has_class_axis:
            return np.asarray(self.targets[:, None] == np.arange(self.head.n_classes), np.float64)
        return self.targets

    def take(self, indices: NDArray[np.intp]) -> Self:
        """Return the elements at these indices, which may repeat. Each stays in its row."""
        return replace(
            self,
            positions=self.positions[indices],
            targets=self.targets[indices],
            weights=self.weights[indices],
            legal=None if self.legal is None else self.legal[indices],
        )

    def pick(self, outputs: NDArray[Any]) -> Floats:
        """Take these elements from an array of shape (n_rows, *head.output_shape)."""
        flat = outputs.reshape(-1, *self.head.output_shape[len(self.head.shape) :])
        return flat.take(self.positions, axis=0).astype(np.float64)


def select_elements(schema: Schema, head: Head, rows: Rows) -> Elements:
    n_rows = len(rows[head.array])
    class_axis = (head.n_classes,) if head.rules.has_soft_targets else ()
    targets = rows[head.array].reshape(-1, *class_axis)

    is_counted = np.ones((n_rows, *head.shape), dtype=bool)
    legal = None
    if head.mask and head.mask.on_classes:
        legal = (head.mask.select(rows) != 0).reshape(-1, head.n_classes)
        is_counted &= legal.any(axis=-1).reshape(is_counted.shape)
    elif head.mask:
        mask = head.mask.select(rows) != 0
        is_counted &= mask.reshape(mask.shape + (1,) * (is_counted.ndim - mask.ndim))

    positions = np.flatnonzero(is_counted)
    row_weights = rows[schema.row_weights].reshape(-1) if schema.row_weights else np.ones(n_rows)
    weights = row_weights[positions // head.n_elements].astype(np.float64)
    values = targets.take(positions, axis=0).astype(np.float64)
    if legal is not None:
        legal = legal[positions]
        if class_axis:
            values = np.where(legal, values, 0.0)

    keep = weights != 0
    if schema.arrays[head.array].missing:
        keep &= ~(np.isnan(values).any(axis=-1) if class_axis else np.isnan(values))
    elements = Elements(
        head=head,
        n_rows=n_rows,
        positions=positions,
        targets=values,
        weights=weights,
        legal=legal,
        units=rows.get(UNIT),
    )
    return elements.take(np.flatnonzero(keep))
