"""Decides from an array's values what kind of head predicts it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.core.data_settings import ColumnKind
from hparam.core.errors import HparamError
from hparam.data.checks import SUM_TOLERANCE
from hparam.data.manifest import MAX_CLASSES
from hparam.data.preparing.inference import MAX_INFERRED_CLASSES

SIGNED_CLASSES = ["-1", "1"]

_LEAST_SHARE_OF_EVEN = 0.25


class TargetCensus:
    def __init__(self) -> None:
        self._may_be_labels = True
        self._may_be_signs = True
        self._may_be_distribution = True
        self._has_integer_dtype = True
        self._label_counts = np.zeros(MAX_CLASSES, np.int64)

    @property
    def may_be_labels(self) -> bool:
        return self._may_be_labels or self._may_be_signs

    def add(self, rows: NDArray[Any]) -> None:
        self._may_be_signs = self._may_be_signs and bool(np.isin(rows, [-1, 1]).all())
        self._has_integer_dtype &= rows.dtype.kind != "f"
        if self._may_be_distribution:
            self._may_be_distribution = rows.ndim > 1 and rows.shape[-1] > 1 and _sum_to_one(rows)

        if self._may_be_labels:
            known = rows[~np.isnan(rows)].astype(np.float64)
            self._may_be_labels = bool(
                ((known >= 0) & (known < MAX_CLASSES) & (known % 1 == 0)).all()
            )
        if self._may_be_labels:
            self._label_counts += np.bincount(known.astype(np.intp), minlength=MAX_CLASSES)

    def head(self, name: str, kind: ColumnKind | None) -> dict[str, Any]:
        """Return the head's entry in a manifest. `kind` is the user's choice, if there is one."""
        if self._may_be_signs and not self._may_be_labels and kind in (None, "binary"):
            return {"kind": "binary", "classes": SIGNED_CLASSES}

        counts = np.trim_zeros(self._label_counts, "b")
        kind = kind or self._kind(counts)
        if kind != "classes":
            return {"kind": kind}
        if not self._may_be_labels:
            raise HparamError(
                f"prepare.kinds.{name} is 'classes', which needs whole labels from 0 to below "
                f"{MAX_CLASSES:,}, the limit. Renumber them."
            )
        return {"kind": kind, "classes": max(len(counts), 2)}

    def _kind(self, counts: NDArray[np.int64]) -> ColumnKind:
        if self._may_be_distribution:
            return "distribution"
        if not self._may_be_labels or len(counts) < 2:
            return "regression"
        if len(counts) == 2:
            return "binary"

        # Many labels are about equally common, where a count or an age has thin tails.
        is_even = counts.min() >= max(_LEAST_SHARE_OF_EVEN * counts.mean(), 5)
        is_few = len(counts) <= MAX_INFERRED_CLASSES
        return "classes" if is_few or (is_even and self._has_integer_dtype) else "regression"


def _sum_to_one(rows: NDArray[Any]) -> bool:
    sums = rows.sum(axis=-1, dtype=np.float64)
    return bool(rows.min() >= 0 and (np.abs(sums - 1) <= SUM_TOLERANCE).all())
