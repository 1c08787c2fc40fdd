"""Turns arrays into a data set: a manifest around `.npy` files, or else a merged copy."""

import logging
import os
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from hparam.base.errors import HparamError, listing, option, suggestion
from hparam.data.locate import presets
from hparam.data.manifest import Manifest, SplitEntry
from hparam.ingest.arrays.part import Part, name_among
from hparam.ingest.keys import SourceKeys, with_groups, with_keys, with_times
from hparam.ingest.prepare.array_profile import ArrayProfile
from hparam.ingest.prepare.series import storage
from hparam.ingest.prepare.whole_numbers import is_counter
from hparam.ingest.prepare.writer import DatasetWriter
from hparam.ingest.rows import ArrayRequest, NewRows, array_request
from hparam.settings.settings import Settings
from hparam.settings.sources import PrepareSettings, ReadSettings

log = logging.getLogger(__name__)


def write_arrays(
    writer: DatasetWriter,
    sources: Mapping[str, Sequence[Part]],
    targets: Sequence[str],
    all_settings: Settings,
) -> tuple[Manifest, dict[str, SourceKeys]]:
    """Write each split's parts, unless they can stay. Return the manifest, and each split's keys.

    A series is split at once, and has no keys.
    """
    settings = storage.with_time(all_settings.prepare, sources["training"][0])
    manifest, is_uniform = _manifest_for(sources, targets, settings, all_settings.read)
    files = None
    if is_uniform and not settings.copy_arrays:
        files = _files_in_place(writer.folder, manifest, sources)
    if settings.windows:
        return _write_series(writer, manifest, sources, files, settings), {}

    # Of arrays that stay in place, only the keys are read.
    request = ArrayRequest({}, lambda rows, *_: rows) if files else array_request(manifest)
    requests = dict.fromkeys(sources, with_groups(request, settings.groups))
    requests["training"] = with_times(requests["training"], settings.time)
    rows = {split: requests[split].read(parts) for split, parts in sources.items()}
    if not files:
        return manifest, {split: writer.add(split, each) for split, each in rows.items()}

    splits = {split: SplitEntry(files=own) for split, own in files.items()}
    keys = {split: SourceKeys.of(each) for split, each in rows.items()}
    return manifest.model_copy(update={"splits": splits}), keys


def _manifest_for(
    sources: Mapping[str, Sequence[Part]],
    targets: Sequence[str],
    settings: PrepareSettings,
    reading: ReadSettings,
) -> tuple[Manifest, bool]:
    """Read every part. Return the manifest, and whether each array has one dtype and shape."""
    first = sources["training"][0]
    preset = None if settings.window else _preset_for(first, targets)
    if preset:
        profile = ArrayProfile([*preset.arrays], [], settings, first.sparse)
    else:
        names = _names_used(first, targets, settings)
        _require_same_arrays(sources["training"], settings)
        names = _without_counters(first, names, targets, settings)
        profile = ArrayProfile(names, targets, settings, first.sparse)
    profile.read(chain(*sources.values()))

    manifest = preset or profile.manifest()
    raw = {"shapes": reading.shapes, "dtypes": reading.dtypes}
    noted = {"dialect": manifest.dialect.model_copy(update=raw), "missing_words": reading.missing}
    return manifest.model_copy(update=noted), profile.is_uniform


def _files_in_place(
    folder: Path, manifest: Manifest, sources: Mapping[str, Sequence[Part]]
) -> dict[str, dict[str, str]] | None:
    """Return each split's file for each array, or None if the arrays must be copied.

    The paths are relative to `folder`, so that both can move together.
    """
    if not all(len(x) == 1 and x[0].can_stay(manifest.arrays) for x in sources.values()):
        return None
    if labelled := manifest.dialect.labelled:
        log.info(f"The arrays are copied, because {listing(labelled)} is not numbered from 0.")
        return None

    def relative(part: Part, name: str) -> str:
        return os.path.relpath(part.npy_files[part.own_name(name)].resolve(), folder.resolve())

    return {s: {name: relative(x[0], name) for name in manifest.arrays} for s, x in sources.items()}


def _write_series(
    writer: DatasetWriter,
    manifest: Manifest,
    sources: Mapping[str, Sequence[Part]],
    files: Mapping[str, dict[str, str]] | None,
    settings: PrepareSettings,
) -> Manifest:
    """Use arrays of time steps in place, or else copy them in order."""
    if settings.horizon and (labelled := manifest.dialect.labelled):
        raise HparamError(
            f"The past of {labelled[0]!r} is an input, so its classes must be numbered from 0. "
            "Renumber them, or give the series as a table."
        )

    def read() -> dict[str, NewRows]:
        request = with_keys(array_request(manifest), settings.windows)
        return {split: request.read(parts) for split, parts in sources.items()}

    if files and (found := storage.in_place(writer.folder, manifest, read(), files, settings)):
        return found
    return storage.write(writer, manifest, read(), settings)


def _preset_for(part: Part, targets: Sequence[str]) -> Manifest | None:
    """Return the preset whose arrays are all present, unless other targets are asked for."""
    for preset in presets().values():
        own = {name: name_among(name, part.names) for name in preset.arrays}
        heads = {own[head.array or name] for name, head in preset.heads.items()}
        if all(own.values()) and (not targets or set(targets) == heads):
            return preset
    return None


def _names_used(part: Part, targets: Sequence[str], settings: PrepareSettings) -> list[str]:
    if not targets:
        raise HparamError(
            f"Name the array to predict with {option('target')}: {listing(part.names)}."
        )
    named = [*targets, *settings.drop, *settings.named_columns, *settings.masks.values()]
    for name in (*named, *part.sparse, *part.sparse.values()):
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
