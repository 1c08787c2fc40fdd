"""Turns arrays into a data set: a manifest around `.npy` files, or else a merged copy."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.core.data_settings import PrepareSettings
from hparam.core.errors import HparamError, listing, suggestion
from hparam.core.schema import Rows
from hparam.core.settings import Settings
from hparam.data.arrays.part import Part, name_among
from hparam.data.locate import presets
from hparam.data.manifest import ArrayEntry, Manifest, SplitEntry
from hparam.data.preparing.scan import Scan
from hparam.data.preparing.splitting import SPLITS, Assignment, assign
from hparam.data.preparing.targets import SIGNED_CLASSES
from hparam.data.preparing.writer import DatasetWriter


def write_arrays(
    writer: DatasetWriter,
    parts: Sequence[Part],
    held_out: Mapping[str, Sequence[Part]],
    targets: Sequence[str],
    all_settings: Settings,
) -> Manifest:
    """Write `parts`, split by the settings except for the splits that `held_out` supplies."""
    settings, sparse = all_settings.prepare, {**parts[0].sparse, **all_settings.read.sparse}
    if settings.positive:
        raise HparamError("prepare.positive is for tables. In an array, 1 is the positive class.")

    preset = _preset_for(parts[0], targets)
    names = [*preset.arrays] if preset else _names_used(parts[0], targets, settings, sparse)
    scan = Scan(names, [] if preset else targets, settings, sparse)
    for part in parts:
        scan.add(part, is_dealt=True)
    for part in (part for each in held_out.values() for part in each):
        scan.add(part, is_dealt=False)

    manifest = scan.manifest(preset)
    if settings.split == "auto" and len(parts) > 2:  # The rows of a shard tend to be alike.
        settings = settings.model_copy(update={"split": "file"})
    splits = assign(scan.keys(parts[0].source, manifest), held_out, settings)

    are_whole = all(len(x) == 1 and x[0].npy_files for x in (parts, *held_out.values()))
    if are_whole and scan.is_uniform and not (settings.copy_arrays or _signed(manifest)):
        given = {split: each[0] for split, each in held_out.items()}
        return _in_place(writer.folder, manifest, parts[0], given, splits)

    writer.deal(stored_blocks(parts, manifest), splits)
    for split, each in held_out.items():
        writer.fill(split, stored_blocks(each, manifest), each[0].source)
    return manifest


def stored_blocks(parts: Sequence[Part], manifest: Manifest) -> Iterator[Rows]:
    """Yield the manifest's arrays as they are to be stored."""
    pairs = {name: a.sparse.values for name, a in manifest.arrays.items() if a.sparse}
    lists, signed = {*pairs, *pairs.values()}, _signed(manifest)
    shapes = {name: None if name in lists else a.shape for name, a in manifest.arrays.items()}

    for part in parts:
        for rows in part.blocks(shapes):
            labels = {name: (rows[name] + 1) / 2 for name in signed}
            yield {
                name: _conformed(values, manifest.arrays[name], f"{part.place(name)}: {name!r}")
                for name, values in {**rows, **labels}.items()
            }


def _conformed(values: NDArray[Any], entry: ArrayEntry, place: str) -> NDArray[Any]:
    """Convert and pad. What that would change or lose is refused."""
    shape = entry.shape or ()
    if values.shape[1:] > shape or (entry.sparse and values.max() >= entry.sparse.n_ids):
        raise HparamError(
            f"{place} has longer lists or higher ids than the data set has room for. "
            "Prepare all the rows afresh."
        )
    if values.shape[1:] < shape:
        values = np.pad(values, [(0, 0), (0, shape[0] - values.shape[1])])

    with np.errstate(invalid="ignore", over="ignore"):
        stored = values.astype(entry.dtype, copy=False)
    if stored.dtype.kind != "f" and not np.array_equal(stored, values):
        raise HparamError(
            f"{place} has values that the data set's {stored.dtype} cannot hold. "
            "Convert them, or prepare all the rows afresh."
        )
    return stored


def _signed(manifest: Manifest) -> list[str]:
    """Name the targets whose labels come as -1 and 1, and are stored as 0 and 1."""
    return [name for name, head in manifest.heads.items() if head.classes == SIGNED_CLASSES]


def _preset_for(part: Part, targets: Sequence[str]) -> Manifest | None:
    """A preset applies if its arrays are there, and no other targets are asked for than its own."""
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
        raise HparamError(f"Name the array to predict with --target: {listing(part.names)}.")
    named = [*targets, *settings.drop, *settings.named_columns, *settings.masks.values()]
    for name in (*named, *sparse, *sparse.values()):
        if name.partition("[")[0] not in part.names:
            cure = suggestion(name, part.names)
            raise HparamError(f"{part.source} has no array {name!r}. {cure}")
    return [name for name in part.names if name not in (*settings.drop, settings.group)]


def _in_place(
    folder: Path, manifest: Manifest, part: Part, given: Mapping[str, Part], splits: Assignment
) -> Manifest:
    """Paths are relative, so the data set and the arrays can move together."""

    def files(part: Part) -> dict[str, str]:
        paths = {name: part.npy_files[part.own_name(name)].resolve() for name in manifest.arrays}
        return {name: os.path.relpath(path, folder.resolve()) for name, path in paths.items()}

    entries = {}
    for index, split in enumerate(SPLITS):
        rows = np.flatnonzero(splits == index)
        if split in given:
            entries[split] = SplitEntry(files=files(given[split]))
        elif len(rows) and rows[-1] - rows[0] == len(rows) - 1:
            entries[split] = SplitEntry(files=files(part), range=[int(rows[0]), int(rows[-1]) + 1])
        elif len(rows):
            np.save(folder / f"{split}_rows.npy", rows.astype(np.min_scalar_type(len(splits))))
            entries[split] = SplitEntry(
                files=files(part), index=f"{split}_rows.npy", rows=len(splits)
            )
    return manifest.model_copy(update={"splits": entries})
