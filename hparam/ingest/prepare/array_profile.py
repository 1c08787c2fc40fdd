"""The first pass over arrays: what they are, and all that deciding their split needs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.base.messages import tracked
from hparam.data.manifest import ArrayEntry, Manifest
from hparam.ingest.arrays.lists import RowLengths
from hparam.ingest.arrays.part import Part
from hparam.ingest.prepare.splitting import RowKeys
from hparam.ingest.prepare.targets import TargetProfile
from hparam.schema.schema import MAX_IDS, Dialect, Sparse, n_rows_in
from hparam.settings.sources import PrepareSettings


@dataclass
class ArrayProfile:
    names: list[str]
    targets: Sequence[str]
    settings: PrepareSettings
    sparse: Mapping[str, str]
    is_uniform: bool = True
    """Whether every block of an array has had the same dtype and row shape."""
    _entries: dict[str, ArrayEntry] = field(default_factory=dict)
    _profiles: dict[str, TargetProfile] = field(default_factory=dict)
    _rows_per_file: list[int] = field(default_factory=list)
    _keys: dict[str, list[NDArray[Any]]] = field(default_factory=dict)
    _lengths: dict[str, RowLengths] = field(default_factory=lambda: defaultdict(RowLengths))

    def add(self, part: Part, *, is_dealt: bool) -> None:
        by = [name for name in (self.settings.group, self.settings.time) if name and is_dealt]
        shapes = dict.fromkeys([*self.names, *by])

        n_rows = 0
        for rows in tracked(part.blocks(shapes), f"Reading {part.source}", n_rows_in):
            for name in self.sparse.values():
                self._lengths[name].add(rows[name], part.source, n_rows)
            n_rows += n_rows_in(rows)
            for name in self.names:
                self._describe(name, rows[name], part)
            for name in self.targets:
                self._profiles.setdefault(name, TargetProfile()).add(rows[name])

            labels = [name for name in self.targets if self._profiles[name].may_be_labels]
            for name in dict.fromkeys([*by, *labels] if is_dealt else []):
                if name in by and rows[name][0].size != 1:
                    raise HparamError(f"To split by {name!r}, it needs one value per row.")
                if rows[name][0].size == 1:
                    self._keys.setdefault(name, []).append(rows[name].ravel().copy())
        self._rows_per_file += [n_rows] if is_dealt else []

    def _describe(self, name: str, values: NDArray[Any], part: Part) -> None:
        dtype, shape = values.dtype.name, values.shape[1:]
        earlier = self._entries.get(name) or ArrayEntry(dtype=dtype, shape=shape)
        self.is_uniform &= (earlier.dtype, earlier.shape) == (dtype, shape)
        if earlier.shape != shape and name not in (*self.sparse, *self.sparse.values()):
            raise HparamError(
                f"{part.place(name)}: {name!r} has rows of shape {list(shape)}, but earlier rows "
                f"have shape {list(earlier.shape or ())}. Make them all alike."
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

    def manifest(self, preset: Manifest | None) -> Manifest:
        if not self._entries:
            raise HparamError("The arrays have no rows. Check them.")
        if preset:
            return preset

        settings = self.settings
        helpers = {
            settings.row_weights,
            settings.time,
            *settings.masks.values(),
            *self.sparse.values(),
        }
        inputs = [name for name in self.names if name not in {*self.targets, *helpers}]
        if not inputs:
            raise HparamError("No array is left to predict from. Give at least one more.")

        heads = {name: self._head(name) for name in self.targets}
        labelled = [name for name, head in heads.items() if _has_own_labels(head)]
        arrays = self._entries | {
            name: self._entries[name].model_copy(update={"dtype": "float32"}) for name in labelled
        }
        values = {"inputs": inputs, "row_weights": settings.row_weights, "arrays": arrays}
        return Manifest.parse(
            values | {"heads": heads, "dialect": Dialect(labelled=labelled)}, "Settings"
        )

    def _head(self, name: str) -> dict[str, Any]:
        # A mask with an axis of classes says which are legal by their numbers.
        mask = self.settings.masks.get(name)
        masking = self._entries.get((mask or "").partition("[")[0].strip(), self._entries[name])
        has_class_mask = len(masking.shape or ()) > len(self._entries[name].shape or ())
        head = self._profiles[name].head(name, self.settings, keeps_numbers=has_class_mask)
        return head | {"mask": mask}

    def warnings(self) -> Iterator[str]:
        return (warning for lengths in self._lengths.values() for warning in lengths.warnings())

    def keys(self, source: str, manifest: Manifest) -> RowKeys:
        def joined(name: str | None) -> NDArray[Any] | None:
            return np.concatenate(self._keys[name]) if name in self._keys else None

        labelled = (
            name
            for name, profile in self._profiles.items()
            if profile.may_be_labels and manifest.heads[name].kind in ("binary", "classes")
        )
        return RowKeys(
            source=source,
            rows_per_file=self._rows_per_file,
            classes=joined(next(labelled, None)),
            groups=joined(self.settings.group),
            times=joined(self.settings.time),
        )


def _has_own_labels(head: dict[str, Any]) -> bool:
    return any(label != str(number) for number, label in enumerate(head.get("classes", ())))
