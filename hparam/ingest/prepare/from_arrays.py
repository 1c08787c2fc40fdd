"""Reads arrays for a new data set: a manifest around the user's files, or else a merged copy."""

import logging
import os
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from hparam.base.errors import HparamError, listing, option, suggestion
from hparam.data.locate import presets
from hparam.data.manifest import Manifest, SplitEntry
from hparam.ingest.arrays.part import Part, name_among
from hparam.ingest.keys import with_keys, with_times
from hparam.ingest.prepare.array_profile import ArrayProfile
from hparam.ingest.prepare.series.storage import with_time
from hparam.ingest.prepare.whole_numbers import is_counter
from hparam.ingest.rows import ArrayRequest, NewRows, array_request
from hparam.settings.settings import Settings
from hparam.settings.sources import PrepareSettings, ReadSettings

log = logging.getLogger(__name__)


def read_arrays(
    sources: Mapping[str, Sequence[Part]],
    targets: Sequence[str],
    all_settings: Settings,
    folder: Path,
) -> tuple[Manifest, dict[str, NewRows]]:
    """Profile the parts. Return the manifest for `folder`, and each split's keyed rows.

    It has splits if the user's files can stay in place. Rows that are not steps are then only keys.
    """
    settings = with_time(all_settings.prepare, sources["training"][0], targets)
    manifest, is_uniform = _manifest_for(sources, targets, settings, all_settings.read)
    if settings.horizon and (labelled := manifest.dialect.labelled):
        raise HparamError(
            f"The past of {labelled[0]!r} is an input, so its classes must be numbered from 0. "
            "Renumber them, or give the series as a table."
        )
    if is_uniform and not settings.copy_arrays:
        manifest = _with_files_in_place(manifest, sources, folder)

    request = array_request(manifest)
    if manifest.splits and not manifest.windows:
        request = ArrayRequest({}, lambda rows, *_: rows)
    requests = dict.fromkeys(sources, with_keys(request, manifest.windows, settings.groups))
    if not manifest.windows:
        requests["training"] = with_times(requests["training"], settings.time)
    return manifest, {split: requests[split].read(parts) for split, parts in sources.items()}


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
    dialect = manifest.dialect.model_copy(update=raw)
    known = [name for name in manifest.inputs if name in settings.known]
    windows = settings.windows and settings.windows.model_copy(update={"known": known})
    noted = {"dialect": dialect, "missing_words": reading.missing, "windows": windows}
    return manifest.model_copy(update=noted), profile.is_uniform


def _with_files_in_place(
    manifest: Manifest, sources: Mapping[str, Sequence[Part]], folder: Path
) -> Manifest:
    """Give each split the user's own files, unless the arrays must be copied.

    The paths are relative to `folder`, so that both can move together.
    """
    if not all(len(x) == 1 and x[0].can_stay(manifest.arrays) for x in sources.values()):
        return manifest
    if labelled := manifest.dialect.labelled:
        log.info(f"The arrays are copied, because {listing(labelled)} is not numbered from 0.")
        return manifest

    splits = {}
    for split, [part] in sources.items():
        paths = {name: part.files[part.own_name(name)].resolve() for name in manifest.arrays}
        files = {name: os.path.relpath(path, folder.resolve()) for name, path in paths.items()}
        splits[split] = SplitEntry(files=files)
    return manifest.model_copy(update={"splits": splits})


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
