"""Decides what kind of head predicts a target. Arrays and columns of numbers share one rule."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing, option, setting, suggestion
from hparam.data.manifest import MAX_CLASSES, Manifest
from hparam.ingest.arrays.values import is_text
from hparam.ingest.prepare.whole_numbers import are_classes
from hparam.schema.kinds import KINDS, SUM_TOLERANCE
from hparam.settings.sources import ColumnKind, PrepareSettings

SIGNED_CLASSES = ["-1", "1"]

_RARER_SHARE = 0.45
"""Below a half, so that classes of about one size keep their order from one sample to the next."""


def with_rarer_last(counts: Mapping[str, int]) -> list[str]:
    """Return classes of text in their given order, but of two with the rarer last, as positive."""
    labels = list(counts)
    is_pair = len(labels) == 2 and {label.lower() for label in labels} != {"false", "true"}
    is_first_rarer = is_pair and counts[labels[0]] < _RARER_SHARE * sum(counts.values())
    return labels[::-1] if is_first_rarer else labels


def with_positive_last(name: str, labels: list[str], settings: PrepareSettings) -> list[str]:
    positive = settings.positive.get(name)
    if positive is None:
        return labels
    if str(positive) not in labels or len(labels) != 2:
        cure = suggestion(str(positive), labels) if len(labels) == 2 else "Remove it."
        raise HparamError(
            f"prepare.positive.{name} is {positive!r}, which is not one of two classes. {cure}"
        )
    return sorted(labels, key=lambda label: label == str(positive))


def with_head_settings(manifest: Manifest, settings: PrepareSettings) -> Manifest:
    """Give the heads their transforms and class weights. Refuse those that fit no head."""
    heads = dict(manifest.heads)
    for name, transform in settings.transforms.items():
        if name not in heads or not KINDS[heads[name].kind].has_units:
            raise HparamError(
                f"prepare.transforms names {name!r}, which is not a regression target. Remove it, "
                f"or name it with {option('target')} and add "
                f"{setting(f'prepare.kinds.{name}', 'regression')}."
            )
        heads[name] = heads[name].model_copy(update={"transform": transform})

    labelled = [name for name, head in heads.items() if KINDS[head.kind].has_labels]
    if settings.class_weights and not labelled:
        raise HparamError("prepare.class_weights is set, but no target has classes. Leave it out.")
    for name in labelled:
        heads[name] = heads[name].model_copy(update={"class_weights": settings.class_weights})
    return manifest.model_copy(update={"heads": heads})


def class_numbers(labels: NDArray[Any], classes: Collection[str], place: str) -> NDArray[Any]:
    """Replace an array's own labels by their positions among the classes, or NaN if missing."""
    flat = labels.ravel().astype(np.float64 if labels.dtype.kind in "bf" else labels.dtype)
    known: list[Any] = list(classes)
    if not is_text(flat):
        known = [int(label) if re.fullmatch(r"-?\d+", label) else label for label in known]

    positions = pd.Index(known).get_indexer(pd.Index(flat))
    unknown = flat[(positions < 0) & _are_given(flat)]
    if len(unknown):
        raise HparamError(
            f"{place} has the label {unknown[0]}, but the classes are {listing(classes)}. "
            "Correct it, or prepare all the rows again."
        )
    return np.where(positions < 0, np.nan, positions).astype(np.float32).reshape(labels.shape)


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
            values, counts = np.unique(rows[_are_given(rows)], return_counts=True)
            self.may_be_labels = is_text(rows) or all(map(_is_whole, values.tolist()))
        if self.may_be_labels:
            labels = map(str if is_text(rows) else int, values)
            self._counts.update(dict(zip(labels, counts.tolist(), strict=True)))
            self.may_be_labels = len(self._counts) <= MAX_CLASSES

    def head(self, name: str, settings: PrepareSettings, *, keeps_numbers: bool) -> dict[str, Any]:
        """Return the head's entry in a manifest.

        With `keeps_numbers`, label 5 stays class 5 even if a lower one never occurs.
        """
        if self.is_text:
            return self._head_of_text(name, settings)

        kind = settings.kinds.get(name) or self._kind(name)
        if kind == "classes" and not self.may_be_labels:
            raise HparamError(
                f"prepare.kinds.{name} is 'classes', which needs whole numbers as labels, and at "
                f"most {MAX_CLASSES:,} different ones. Renumber them."
            )
        if kind not in ("binary", "classes") or not self.may_be_labels:
            with_positive_last(name, [], settings)
            return {"kind": kind}

        labels = sorted(self._counts) or [0]
        if (keeps_numbers or len(labels) == 1) and 0 <= labels[0] <= labels[-1] < MAX_CLASSES:
            labels = list(range(max(int(labels[-1]) + 1, 2)))
        kind = settings.kinds.get(name) or ("binary" if len(labels) == 2 else "classes")
        return {"kind": kind, "classes": with_positive_last(name, [*map(str, labels)], settings)}

    def _head_of_text(self, name: str, settings: PrepareSettings) -> dict[str, Any]:
        labels = with_rarer_last({x: self._counts[x] for x in sorted(self._counts, key=str)})
        kind = settings.kinds.get(name) or ("binary" if len(labels) == 2 else "classes")
        if kind not in ("binary", "classes") or not 2 <= len(labels) <= MAX_CLASSES:
            raise HparamError(
                f"The target {name!r} holds text, so it must be from 2 to {MAX_CLASSES:,} classes. "
                f"Check {option('target')} and prepare.kinds, or convert it to numbers."
            )
        return {"kind": kind, "classes": with_positive_last(name, labels, settings)}

    def _kind(self, name: str) -> ColumnKind:
        if self._may_be_distribution:
            return "distribution"
        can_be_labels = self.may_be_labels and (len(self._counts) > 1 or 1 in self._counts)
        is_classes = can_be_labels and are_classes(name, self._counts, is_float=self._is_float)
        return "classes" if is_classes else "regression"


def _is_whole(value: float) -> bool:
    return float(value).is_integer()


def _are_given(labels: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(labels != "" if is_text(labels) else ~np.isnan(labels))


def _sum_to_one(rows: NDArray[Any]) -> bool:
    sums = rows.sum(axis=-1, dtype=np.float64)
    return bool(rows.min() >= 0 and (np.abs(sums - 1) <= SUM_TOLERANCE).all())
