"""Writes a new data set from the user's sources, or appends them to an existing one.

Tables, arrays and appended sources are all read as a manifest and each split's keyed rows.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

from hparam.base.errors import HparamError, option, setting
from hparam.base.messages import muted
from hparam.data.dataset import open_dataset, open_stored
from hparam.data.manifest import MANIFEST, Manifest
from hparam.ingest.arrays.part import Part
from hparam.ingest.keys import SourceKeys
from hparam.ingest.prepare.appending import read_appended, reading_for
from hparam.ingest.prepare.from_arrays import read_arrays
from hparam.ingest.prepare.from_tables import read_tables
from hparam.ingest.prepare.series import storage
from hparam.ingest.prepare.splits.appended_rows import extend
from hparam.ingest.prepare.splits.first_rows import GroupFound, divide
from hparam.ingest.prepare.splits.units import is_decided
from hparam.ingest.prepare.targets import with_head_settings
from hparam.ingest.prepare.writer import appending, creating
from hparam.ingest.rows import NewRows, array_request
from hparam.ingest.sources import Source, expand, holds_arrays, open_parts
from hparam.profiling.checks import check_source, check_split
from hparam.profiling.description import Description, describe
from hparam.settings.settings import Settings
from hparam.settings.sources import ReadSettings

log = logging.getLogger(__name__)

Found = TypeVar("Found")


@dataclass(frozen=True, slots=True)
class Sources:
    main: Sequence[Source]
    held_out: Mapping[str, Source] = field(default_factory=dict)
    """The source of each split that the user gave separately."""

    def by_split(self, settings: ReadSettings) -> dict[str, list[Source]]:
        """Return each split's sources, with the files of folders and patterns in their place."""
        given = {"training": self.main} | {split: [x] for split, x in self.held_out.items()}
        return {split: expand(sources, settings.shapes) for split, sources in given.items()}


def prepare(
    sources: Sources, out: Path, targets: Sequence[str], settings: Settings, *, force: bool
) -> Description:
    """Write a data set if it passes validation. Return its description, warnings included."""
    by_split, targets = sources.by_split(settings.read), list(dict.fromkeys(targets))
    if inside := [x for x in _files_among(by_split) if x.resolve().is_relative_to(out.resolve())]:
        raise HparamError(
            f"{inside[0]} is in {out}, which is to be written. Choose another {option('out')}."
        )

    try:
        return _create(by_split, out, targets, settings, force=force)
    except GroupFound as found:
        log.info(
            f"Rows with the same {found.column!r} share their errors, and the other columns give "
            "it away. So it is no input, and whole groups are held out. If new rows will belong "
            f"to known groups, add {setting('prepare.split', 'random')}."
        )
        grouped = _grouped_by(found.column, settings)
    with muted():  # All that there is to say about the table has been said.
        return _create(by_split, out, targets, grouped, force=force)


def _create(
    sources: Mapping[str, Sequence[Source]],
    out: Path,
    targets: Sequence[str],
    settings: Settings,
    *,
    force: bool,
) -> Description:
    with creating(out, _files_among(sources), force=force) as writer:
        draft = writer.folder
        if _are_arrays(sources["training"], settings.read):
            parts = {split: open_parts(each, settings.read) for split, each in sources.items()}
            settings = _with_own_groups(parts["training"][0], settings)
            manifest, rows = read_arrays(parts, targets, settings, draft)
        else:
            manifest, rows = read_tables(sources, targets, settings)
        manifest = with_head_settings(manifest, settings.prepare)

        if manifest.windows:
            writer.describe(storage.write(writer, manifest, rows, settings.prepare))
        else:
            stays = bool(manifest.splits)
            keys = {s: SourceKeys.of(x) if stays else writer.add(s, x) for s, x in rows.items()}
            divided = partial(divide, writer, writer.describe(manifest), keys, settings.prepare)
            writer.describe(_checked(divided, draft, rows, out))
        description = _checked(lambda: describe(open_dataset(draft)), draft, rows, out)
    return description.model_copy(update={"manifest": str(out / MANIFEST)})


def _are_arrays(sources: Sequence[Source], settings: ReadSettings) -> bool:
    """The first source decides. But with shapes, it may be the raw file that was given none."""
    deciding = sources if settings.shapes else sources[:1]
    return any(holds_arrays(source, settings.shapes) for source in deciding)


def _files_among(sources: Mapping[str, Sequence[Source]]) -> list[Path]:
    return [source for source in chain(*sources.values()) if isinstance(source, Path)]


def _with_own_groups(part: Part, settings: Settings) -> Settings:
    """Take the groups that a format names, such as svmlight's qid, unless a setting decides."""
    if part.keys and not is_decided(settings.prepare) and part.keys[0] not in settings.prepare.drop:
        return _grouped_by(part.keys[0], settings)
    return settings


def _grouped_by(name: str, settings: Settings) -> Settings:
    prepare = settings.prepare.model_copy(update={"group": name})
    return settings.model_copy(update={"prepare": prepare})


def append(sources: Sources, out: Path, settings: Settings) -> None:
    """Add rows to a data set if they pass validation.

    The main sources' rows go to training, so that scores before and after stay comparable. But a
    row whose unit is held out already joins it there.
    """
    by_split = sources.by_split(reading_for(out, settings.read))
    with appending(out, _files_among(by_split)) as writer:
        manifest, rows = read_appended(out, by_split, settings.read)
        if manifest.windows:
            grown = storage.append(writer, manifest, rows, out)
            _checked(partial(_check_steps, writer.folder), writer.folder, rows, out)
        else:
            keys = {split: writer.add(split, each) for split, each in rows.items()}
            writer.describe(manifest.without_units())
            extended = partial(extend, writer, manifest, out, keys, settings.prepare)
            grown = _checked(extended, writer.folder, rows, out)
        grown.save(writer.folder / MANIFEST)


def _check_steps(draft: Path) -> None:
    steps = open_stored(draft)  # They may be too few for a window of their own.
    check_split(steps.schema, steps.splits["training"], is_whole=False)


def _checked(step: Callable[[], Found], draft: Path, rows: dict[str, NewRows], out: Path) -> Found:
    """Run a step that reads a draft. A refusal names the user's file and row, where it can."""
    manifest = Manifest.load(draft / MANIFEST).without_units()
    schema = None
    try:
        schema = open_stored(draft).schema
        return step()
    except HparamError as error:
        # The old traceback keeps the draft's files mapped, and NFS cannot remove mapped files.
        refusal = HparamError(str(error).replace(str(draft), str(out)))

    if schema:
        for part in chain(*(each.parts for each in rows.values())):
            places = {name: f"{part.place(name)}: {name!r}" for name in manifest.arrays}
            check_source(array_request(manifest).read([part]).blocks, schema, places)
    raise refusal
