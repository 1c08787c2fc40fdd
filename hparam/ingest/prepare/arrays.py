"""Turns arrays into a data set: a manifest around `.npy` files, or else a merged copy."""

import logging
import os
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing, option, suggestion
from hparam.base.messages import tracked
from hparam.data.locate import presets
from hparam.data.manifest import ArrayEntry, Manifest, SplitEntry
from hparam.ingest.arrays.part import Part, RowLengths, name_among
from hparam.ingest.arrays.values import is_text
from hparam.ingest.keys import SourceKeys, with_groups, with_times
from hparam.ingest.prepare import series
from hparam.ingest.prepare.targets import TargetProfile
from hparam.ingest.prepare.whole_numbers import is_counter
from hparam.ingest.prepare.writer import DatasetWriter
from hparam.ingest.rows import ArrayRequest, NewRows, array_request
from hparam.ingest.series import with_keys
from hparam.schema.schema import MAX_IDS, Dialect, Sparse, n_rows_in
from hparam.settings.settings import Settings
from hparam.settings.sources import PrepareSettings

log = logging.getLogger(__name__)


def write_arrays(
    writer: DatasetWriter,
    parts: Sequence[Part],
    held_out: Mapping[str, Sequence[Part]],
    targets: Sequence[str],
    all_settings: Settings,
) -> tuple[Manifest, dict[str, SourceKeys]]:
    """Make `parts` the training split, and `held_out` theirs. Return each one's keys too.

    A series is split at once, and has no keys.
    """
    settings = series.with_time(all_settings.prepare, parts[0])
    sparse = {**parts[0].sparse, **all_settings.read.sparse}
    if settings.horizon:  # Whole numbers in a series are mostly counts.
        kinds = dict.fromkeys(targets, "regression") | settings.kinds
        settings = settings.model_copy(update={"kinds": kinds})
    preset = None if settings.window else _preset_for(parts[0], targets)
    names = [*preset.arrays] if preset else _names_used(parts[0], targets, settings, sparse)
    if not preset:
        _require_same_arrays(parts, settings)
        names = _without_counters(parts[0], names, targets, settings)
    profile = ArrayProfile(names, [] if preset else targets, settings, sparse)
    sources = {"training": parts, **held_out}
    for part in chain(*sources.values()):
        profile.add(part)
    for warning in (x for lengths in profile.lengths.values() for x in lengths.warnings()):
        log.warning(warning)

    manifest = profile.manifest(preset)
    raw = {"shapes": all_settings.read.shapes, "dtypes": all_settings.read.dtypes}
    dialect, missing = manifest.dialect.model_copy(update=raw), all_settings.read.missing
    manifest = manifest.model_copy(update={"dialect": dialect, "missing_words": missing})
    are_whole = all(len(x) == 1 and x[0].can_stay(manifest.arrays) for x in sources.values())
    may_stay = are_whole and profile.is_uniform and not settings.copy_arrays
    if may_stay and (labelled := manifest.dialect.labelled):
        log.info(f"The arrays are copied, because {listing(labelled)} is not numbered from 0.")
        may_stay = False
    if settings.window:
        return _write_series(writer, manifest, sources, settings, may_stay=may_stay), {}

    request = ArrayRequest({}, lambda rows, *_: rows) if may_stay else array_request(manifest)
    request = with_groups(request, settings.groups)
    keys = {}
    for split, each in sources.items():
        own = with_times(request, settings.time) if split == "training" else request
        files = (own.read([part]) for part in each)
        if may_stay:
            keys[split] = SourceKeys(each[0].source)
            deque(keys[split].without_keys(files if own.shapes else ()), maxlen=0)
        else:
            keys[split] = SourceKeys.written(writer, split, each[0].source, files)

    if may_stay:
        entries = {
            s: SplitEntry(files=_files(writer.folder, manifest, x[0])) for s, x in sources.items()
        }
        manifest = manifest.model_copy(update={"splits": entries})
    return manifest, keys


def _write_series(
    writer: DatasetWriter,
    manifest: Manifest,
    sources: Mapping[str, Sequence[Part]],
    settings: PrepareSettings,
    *,
    may_stay: bool,
) -> Manifest:
    """Use arrays of time steps in place, or else copy them in order."""
    windows = settings.windows
    assert windows
    if windows.horizon and (labelled := manifest.dialect.labelled):
        raise HparamError(
            f"The past of {labelled[0]!r} is an input, so its classes must be numbered from 0. "
            "Renumber them, or give the series as a table."
        )

    request = with_keys(array_request(manifest), windows)

    def read() -> dict[str, NewRows]:
        return {split: NewRows(request.read(x), x[0].source) for split, x in sources.items()}

    if may_stay:
        files = {split: _files(writer.folder, manifest, x[0]) for split, x in sources.items()}
        if found := series.in_place(writer.folder, manifest, read(), files, settings):
            return found
    return series.write(writer, manifest, read(), settings)


def _preset_for(part: Part, targets: Sequence[str]) -> Manifest | None:
    """Return the preset whose arrays are all present, unless other targets are asked for."""
    for preset in presets().values():
        own = {name: name_among(name, part.names) for name in preset.arrays}
        heads = {own[head.array or name] for name, head in preset.heads.items()}
        if all(own.values()) and (not targets or set(targets) == heads):
            return preset
    return None


def _names_used(
    part: Part, targets: Sequence[str], settings: PrepareSettings, sparse: Mapping[str, str]
) -> list[str]:
    if not targets:
        raise HparamError(
            f"Name the array to predict with {option('target')}: {listing(part.names)}."
        )
    named = [*targets, *settings.drop, *settings.named_columns, *settings.masks.values()]
    for name in (*named, *sparse, *sparse.values()):
        if name.partition("[")[0] not in part.names:
            cure = suggestion(name, part.names)
            raise HparamError(f"{part.source} has no array {name!r}. {cure}")
    unused = {*settings.drop, *settings.groups, *set(part.keys).difference(named)}
    if settings.window and settings.time:
        unused.add(settings.time)
    return [name for name in part.names if name not in unused]


def _without_counters(
    part: Part, names: list[str], targets: Sequence[str], settings: PrepareSettings
) -> list[str]:
    """Leave out the inputs that only number the rows, unless one is named or is all there is."""
    inputs = [name for name in names if name not in (*targets, *settings.named_columns)]
    first = next(part.blocks(dict.fromkeys(inputs)), {}) if len(inputs) > 1 else {}
    counters = [
        n for n, x in first.items() if x.dtype.kind in "iu" and x.ndim == 1 and is_counter(x)
    ]
    if counters:
        log.warning(
            f"Left out of {part.source}: {listing(counters)} (an identifier). To use an array "
            "anyway, set its prepare.kinds to number."
        )
    return [name for name in names if name not in counters]


def _require_same_arrays(parts: Sequence[Part], settings: PrepareSettings) -> None:
    known = {*parts[0].names, *settings.drop}
    for part in parts[1:]:
        if extra := [name for name in part.names if name not in {*known, *part.keys}]:
            raise HparamError(
                f"{part.source} has the array {extra[0]!r}, which {parts[0].source} lacks. Add it "
                "there, or remove it."
            )


def _files(folder: Path, manifest: Manifest, part: Part) -> dict[str, str]:
    """Return the path of each array, relative to `folder` so that both can move together."""
    paths = {name: part.npy_files[part.own_name(name)].resolve() for name in manifest.arrays}
    return {name: os.path.relpath(path, folder.resolve()) for name, path in paths.items()}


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
    lengths: dict[str, RowLengths] = field(default_factory=lambda: defaultdict(RowLengths))

    def add(self, part: Part) -> None:
        n_rows = 0
        for rows in tracked(
            part.blocks(dict.fromkeys(self.names), self.targets),
            f"Reading {part.source}",
            n_rows_in,
        ):
            for name in self.sparse.values():
                self.lengths[name].add(rows[name], part.source, n_rows)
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

    def manifest(self, preset: Manifest | None) -> Manifest:
        if not self._entries:
            raise HparamError("The arrays have no rows. Check them.")
        if preset:
            return preset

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
