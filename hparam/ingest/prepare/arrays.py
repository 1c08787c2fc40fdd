"""Turns arrays into a data set: a manifest around `.npy` files, or else a merged copy."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from hparam.base.errors import HparamError, listing, setting, suggestion
from hparam.data.locate import presets
from hparam.data.manifest import Manifest, SplitEntry
from hparam.ingest.arrays.part import Part, name_among
from hparam.ingest.prepare.array_profile import ArrayProfile
from hparam.ingest.prepare.splitting import SPLITS, Assignment, assign
from hparam.ingest.prepare.writer import DatasetWriter
from hparam.ingest.rows import array_request
from hparam.settings.settings import Settings
from hparam.settings.sources import PrepareSettings

log = logging.getLogger(__name__)


def write_arrays(
    writer: DatasetWriter,
    parts: Sequence[Part],
    held_out: Mapping[str, Sequence[Part]],
    targets: Sequence[str],
    all_settings: Settings,
) -> Manifest:
    """Write `parts`, split by the settings except for the splits that `held_out` supplies."""
    settings, sparse = all_settings.prepare, {**parts[0].sparse, **all_settings.read.sparse}
    preset = _preset_for(parts[0], targets)
    names = [*preset.arrays] if preset else _names_used(parts[0], targets, settings, sparse)
    profile = ArrayProfile(names, [] if preset else targets, settings, sparse)
    for part in parts:
        profile.add(part, is_dealt=True)
    for part in (part for each in held_out.values() for part in each):
        profile.add(part, is_dealt=False)

    for warning in (*profile.warnings(), *_unused_keys(parts[0], settings)):
        log.warning(warning)

    manifest, reading = profile.manifest(preset), all_settings.read
    dialect = manifest.dialect.model_copy(
        update={"shapes": reading.shapes, "dtypes": reading.dtypes}
    )
    manifest = manifest.model_copy(update={"dialect": dialect})
    if settings.split == "auto" and len(parts) > 2:  # The rows of a shard tend to be alike.
        settings = settings.model_copy(update={"split": "file"})
    splits = assign(profile.keys(parts[0].source, manifest), held_out, settings)

    are_whole = all(len(x) == 1 and x[0].npy_files for x in (parts, *held_out.values()))
    if are_whole and profile.is_uniform and not settings.copy_arrays:
        if not dialect.labelled:
            given = {split: each[0] for split, each in held_out.items()}
            return _in_place(writer.folder, manifest, parts[0], given, splits)
        log.info(
            f"The arrays are copied, since {listing(dialect.labelled)} is not numbered from 0."
        )

    request = array_request(manifest)
    writer.deal(request.read(parts), splits)
    for split, each in held_out.items():
        writer.fill(split, request.read(each), each[0].source)
    return manifest


def _unused_keys(part: Part, settings: PrepareSettings) -> Iterator[str]:
    if part.keys and (settings.split, settings.group, settings.time) == ("auto", None, None):
        yield (
            f"{part.source} has {part.keys[0]}, but rows that share one may go to different "
            f"splits. To keep them together, add {setting('prepare.group', part.keys[0])}."
        )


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
    unused = {*settings.drop, settings.group, *set(part.keys).difference(named)}
    return [name for name in part.names if name not in unused]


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
