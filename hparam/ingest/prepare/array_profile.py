"""Profiles arrays in one pass: their dtypes and shapes, and the heads that suit the targets."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, option
from hparam.base.messages import tracked
from hparam.data.manifest import MAX_CLASSES, ArrayEntry, Manifest
from hparam.ingest.arrays.part import Part, RowLengths
from hparam.ingest.arrays.values import are_given, is_text
from hparam.ingest.prepare.targets import with_positive_last, with_rarer_last
from hparam.ingest.prepare.whole_numbers import are_classes
from hparam.schema.kinds import SUM_TOLERANCE
from hparam.schema.schema import MAX_IDS, Dialect, Sparse, n_rows_in
from hparam.settings.sources import ColumnKind, PrepareSettings

log = logging.getLogger(__name__)


class TargetProfile:
    """Profiles a target array in one pass, to choose its head."""

    def __init__(self) -> None:
        self.may_be_labels = True
        self.is_text = False
        self._may_be_distribution = True
        self._is_float = False
        self._counts: Counter[Any] = Counter()

    def add(self, rows: NDArray[Any]) -> None:
        if is_text(rows):
            self.is_text, self._may_be_distribution = True, False
        # Whole numbers have to be floats once one of them is missing.
        self._is_float |= rows.dtype.kind == "f" and not np.isnan(rows).any()
        if self._may_be_distribution:
            self._may_be_distribution = rows.ndim > 1 and rows.shape[-1] > 1 and _sum_to_one(rows)

        if self.may_be_labels:
            values, counts = np.unique(rows[are_given(rows)], return_counts=True)
            self.may_be_labels = is_text(rows) or all(float(x).is_integer() for x in values)
        if self.may_be_labels:
            labels = map(str if is_text(rows) else int, values)
            self._counts.update(dict(zip(labels, counts.tolist(), strict=True)))
            self.may_be_labels = len(self._counts) <= MAX_CLASSES

    def head(self, name: str, settings: PrepareSettings, *, keeps_numbers: bool) -> dict[str, Any]:
        """Return the head's entry in a manifest.

        With `keeps_numbers`, label 5 stays class 5 even if a lower one never occurs.
        """
        declared = settings.kinds.get(name)
        if settings.horizon and not declared:  # Whole numbers in a series are mostly counts.
            declared = "regression"
        if self.is_text:
            labels = with_rarer_last({x: self._counts[x] for x in sorted(self._counts, key=str)})
            if declared not in (None, "binary", "classes") or not 2 <= len(labels) <= MAX_CLASSES:
                raise HparamError(
                    f"The target {name!r} holds text, so it must be from 2 to {MAX_CLASSES:,} "
                    f"classes. Check {option('target')} and prepare.kinds, or convert it to "
                    "numbers."
                )
            return _class_head(name, labels, settings)

        kind = declared or self._kind(name)
        if kind == "classes" and not self.may_be_labels:
            raise HparamError(
                f"prepare.kinds.{name} is 'classes', which needs whole numbers as labels, and at "
                f"most {MAX_CLASSES:,} different ones. Renumber them."
            )
        if kind not in ("binary", "classes") or not self.may_be_labels:
            with_positive_last(name, [], settings)
            return {"kind": kind}

        numbers = sorted(self._counts) or [0]
        if (keeps_numbers or len(numbers) == 1) and 0 <= numbers[0] <= numbers[-1] < MAX_CLASSES:
            numbers = list(range(max(int(numbers[-1]) + 1, 2)))
        return _class_head(name, [*map(str, numbers)], settings)

    def _kind(self, name: str) -> ColumnKind:
        if self._may_be_distribution:
            return "distribution"
        can_be_labels = self.may_be_labels and (len(self._counts) > 1 or 1 in self._counts)
        is_classes = can_be_labels and are_classes(name, self._counts, is_float=self._is_float)
        return "classes" if is_classes else "regression"


def _class_head(name: str, labels: list[str], settings: PrepareSettings) -> dict[str, Any]:
    kind = settings.kinds.get(name) or ("binary" if len(labels) == 2 else "classes")
    return {"kind": kind, "classes": with_positive_last(name, labels, settings)}


def _sum_to_one(rows: NDArray[Any]) -> bool:
    sums = rows.sum(axis=-1, dtype=np.float64)
    return bool(rows.min() >= 0 and (np.abs(sums - 1) <= SUM_TOLERANCE).all())


@dataclass
class ArrayProfile:
    """Finds, in one pass, each array's dtype and shape, and the heads."""

    names: list[str]
    targets: Sequence[str]
    settings: PrepareSettings
    sparse: Mapping[str, str]
    is_uniform: bool = True
    """Whether every block of an array has had the same dtype and row shape."""
    _entries: dict[str, ArrayEntry] = field(default_factory=dict)
    _profiles: dict[str, TargetProfile] = field(default_factory=dict)
    _lengths: dict[str, RowLengths] = field(default_factory=lambda: defaultdict(RowLengths))

    def read(self, parts: Iterable[Part]) -> None:
        for part in parts:
            self._add(part)
        if not self._entries:
            raise HparamError("The arrays have no rows. Check them.")
        for lengths in self._lengths.values():
            for warning in lengths.warnings():
                log.warning(warning)

    def _add(self, part: Part) -> None:
        n_rows, blocks = 0, part.blocks(dict.fromkeys(self.names), self.targets)
        for rows in tracked(blocks, f"Reading {part.source}", n_rows_in):
            for name in self.sparse.values():
                self._lengths[name].add(rows[name], part.source, n_rows)
            n_rows += n_rows_in(rows)
            for name in self.names:
                self._describe(name, rows[name], part)
            for name in self.targets:
                self._profiles.setdefault(name, TargetProfile()).add(rows[name])

    def _describe(self, name: str, values: NDArray[Any], part: Part) -> None:
        if is_text(values):  # Labels are stored as class numbers.
            values = np.where(values == "", np.nan, 0).astype(np.float32)
        dtype, shape = values.dtype.name, values.shape[1:]
        earlier = self._entries.get(name) or ArrayEntry(dtype=dtype, shape=shape)
        self.is_uniform &= (earlier.dtype, earlier.shape) == (dtype, shape)
        if earlier.shape != shape and name not in (*self.sparse, *self.sparse.values()):
            raise HparamError(
                f"{part.place(name)}: {name!r} has rows of shape {list(shape)}, but earlier rows "
                f"have shape {list(earlier.shape or ())}. Give all rows one shape."
            )

        self._entries[name] = ArrayEntry(
            dtype=np.result_type(earlier.dtype, dtype).name,
            shape=max(shape, earlier.shape or ()),
            missing=earlier.missing or bool(values.dtype.kind == "f" and np.isnan(values).any()),
            sparse=self._ids(name, values, earlier, part) if name in self.sparse else None,
        )

    def _ids(self, name: str, ids: NDArray[Any], earlier: ArrayEntry, part: Part) -> Sparse:
        if ids.dtype.kind not in "iu" or ids.ndim != 2 or not 0 <= ids.min() <= ids.max() < MAX_IDS:
            raise HparamError(
                f"{part.place(name)}: {name!r} must be flat rows of whole ids, from 0 to below the "
                f"limit of {MAX_IDS:,}. Pad with zeros, and hash larger ids into that range."
            )
        n_ids = max(int(ids.max()) + 1, earlier.sparse.n_ids if earlier.sparse else 0)
        return Sparse(values=self.sparse[name], n_ids=n_ids)

    def manifest(self) -> Manifest:
        settings = self.settings
        others = {*(() if settings.horizon else self.targets), settings.row_weights, settings.time}
        others |= {*settings.masks.values(), *self.sparse.values()}
        inputs = [name for name in self.names if name not in others]
        if not inputs:
            forecast = ", or set prepare.horizon to forecast the target" if settings.window else ""
            raise HparamError(
                f"No array is left to predict from. Give at least one more{forecast}."
            )

        heads = {name: self._head(name) for name in self.targets}
        classes = {name: head.get("classes", []) for name, head in heads.items()}
        labelled = [
            name
            for name, labels in classes.items()
            if labels != [*map(str, range(len(labels)))] or self._profiles[name].is_text
        ]
        arrays = self._entries | {
            name: self._entries[name].model_copy(update={"dtype": "float32"}) for name in labelled
        }
        values = {"inputs": inputs, "row_weights": settings.row_weights, "arrays": arrays}
        return Manifest.parse(
            values | {"heads": heads, "dialect": Dialect(labelled=labelled)}, "Settings"
        )

    def _head(self, name: str) -> dict[str, Any]:
        # A mask with an axis of classes refers to them by number, so the numbers must be kept.
        mask = self.settings.masks.get(name)
        masking = self._entries.get((mask or "").partition("[")[0].strip(), self._entries[name])
        has_class_mask = len(masking.shape or ()) > len(self._entries[name].shape or ())
        head = self._profiles[name].head(name, self.settings, keeps_numbers=has_class_mask)
        return head | {"mask": mask}
