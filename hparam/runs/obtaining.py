"""Finds the data of a new run, prepares it if it is a table, and opens it."""

import shutil
import stat
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hparam.base.errors import HparamError, option
from hparam.data.dataset import open_for_study
from hparam.data.locate import how_to_prepare
from hparam.runs.data_changes import WatchedDataset
from hparam.runs.request import Request, digest_of
from hparam.settings.settings import Settings
from hparam.study.folders import RunFolder
from hparam.study.stored import StoredStudy

if TYPE_CHECKING:
    from hparam.ingest.sources import Source


class Origin(NamedTuple):
    """Where the data of a new run comes from."""

    data: Path
    targets: list[str]
    """The target columns, if `data` is a table."""
    table_digest: str | None


def obtain_data(
    folder: RunFolder, request: Request, settings: Settings, parent: StoredStudy | None
) -> tuple[Origin, WatchedDataset]:
    """Open the data that is named or inherited. A table is first prepared into the folder."""
    origin = _find_and_prepare(folder, request, settings, parent)
    path = folder.prepared_table if origin.targets else origin.data
    return origin, WatchedDataset(open_for_study(path, settings), path)


def _find_and_prepare(
    folder: RunFolder, request: Request, settings: Settings, parent: StoredStudy | None
) -> Origin:
    out = folder.prepared_table
    if request.rows is not None:
        _prepare(request.rows, request.targets, settings, out)
        return Origin(out, request.targets, request.digest)

    data, targets = request.data, request.targets
    if parent and not targets and (data is None or data.is_file()):
        targets = parent.record.targets

    if data is None:
        if parent is None:
            raise HparamError(f"There is no study at {folder} yet. Start it with {option('data')}.")
        before = parent.record
        data = Path(before.data)
        recipe = before.targets, before.settings.read, before.settings.prepare
        if targets and recipe == (targets, settings.read, settings.prepare):
            _copy(parent.folder.prepared_table, out)  # The table itself may be gone.
            return Origin(data, targets, before.table_digest)

    if not targets:
        return Origin(data, [], None)
    _prepare(data, targets, settings, out)
    return Origin(data, targets, digest_of(data))


def _copy(dataset: Path, out: Path) -> None:
    shutil.copytree(dataset, out, dirs_exist_ok=True)
    for copy in out.glob("**/"):  # A read-only study's folders could not be removed.
        copy.chmod(copy.stat().st_mode | stat.S_IWUSR)


def _prepare(table: "Source", targets: list[str], settings: Settings, out: Path) -> None:
    from hparam.ingest.prepare.dataset import Sources, prepare  # Only a table waits for pandas.

    if isinstance(table, Path) and table.is_dir():
        raise HparamError(
            f"{table} is a folder. Omit {option('target')} if it is a data set, which names its "
            f"own targets. Otherwise {how_to_prepare(table)}."
        )
    prepare(Sources([table]), out, targets, settings, force=True)
