"""What the user may give as rows, and the readers that open it."""

import glob
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from hparam.base.errors import HparamError, listing
from hparam.ingest.arrays.finding import format_of
from hparam.ingest.arrays.part import Part
from hparam.ingest.tables.table import Table, open_table
from hparam.ingest.tables.text import opened
from hparam.schema.schema import Dialect, Rows
from hparam.settings.sources import ReadSettings

log = logging.getLogger(__name__)

Source = Path | pd.DataFrame | Rows | Part

_NOTES = re.compile(r"[._].*|(readme|licen[cs]e)(\.\w+)?|.*\.md", re.IGNORECASE)


def expand(sources: Sequence[Source]) -> list[Source]:
    """Replace each folder or pattern by its files, in the order of their names.

    Beside files of arrays, files with another suffix are taken for notes, and left out.
    """
    found: list[Source] = []
    for source in sources:
        if not isinstance(source, Path) or source.is_file():
            found.append(source)
            continue

        files = _in_folder(source) if source.is_dir() else _matching(source)
        if not files:
            cause = "holds no files" if source.is_dir() else "does not exist"
            raise HparamError(f"{source} {cause}. Check the path.")
        suffixes = {file.suffix for file in files if format_of(file)}
        found += [file for file in files if file.suffix in suffixes] or files
    return found


def _in_folder(folder: Path) -> list[Path]:
    """List a folder's own files. Subfolders count if it has none, and for Parquet always."""
    entries = _without_notes(folder.iterdir())
    own = [path for path in entries if path.is_file()]
    subfolders = [path for path in entries if path.is_dir() and not path.is_symlink()]
    if not own or all(map(_is_parquet, own)):
        deeper = [file for subfolder in subfolders for file in _in_folder(subfolder)]
        return own + [file for file in deeper if not own or _is_parquet(file)]

    suffix = own[0].suffix
    if skipped := [each.name for each in subfolders if any(each.rglob(f"*{glob.escape(suffix)}"))]:
        log.warning(
            f"{folder} has more {suffix} files in {listing(skipped, 4)}, which are left out. "
            f"To read them too, give the pattern '{folder / '**' / '*'}{suffix}'."
        )
    return own


def _matching(pattern: Path) -> list[Path]:
    """List the files that match a pattern, or else those in the folders that do."""
    root = next(parent for parent in (*pattern.parents, Path()) if parent.is_dir())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    visible = (name for name in names if not re.search(r"(^|/)_", name))  # Such as _temporary.
    matches = _without_notes(root / name for name in visible)
    files = [path for path in matches if path.is_file()]
    return files or [file for path in matches if path.is_dir() for file in _in_folder(path)]


def _without_notes(paths: Iterable[Path]) -> list[Path]:
    return sorted(path for path in paths if not _NOTES.fullmatch(path.name))


def _is_parquet(path: Path) -> bool:
    with opened(path) as file:
        return bool(file.read(4) == b"PAR1")


def holds_arrays(source: Source) -> bool:
    return bool(format_of(source)) if isinstance(source, Path) else isinstance(source, Mapping)


def open_tables(
    sources: Sequence[Source],
    settings: ReadSettings,
    expected: Sequence[str],
    trained: Dialect | None = None,
) -> list[Table]:
    """Open tables. Without a `trained` dialect, the first one's settles what others leave open."""
    tables: list[Table] = []
    for source in sources:
        if isinstance(source, Mapping | Part) or holds_arrays(source):
            place = source if isinstance(source, Path) else f"The {type(source).__name__}"
            raise HparamError(f"{place} holds arrays, where a table is needed. Give one.")
        partition = _partition(source) if isinstance(source, Path) else {}
        tables.append(open_table(source, settings, expected, trained, partition))
        trained = trained or _dialect_for_siblings(tables[0])
    return tables


def _dialect_for_siblings(table: Table) -> Dialect:
    """Describe a table before its columns' kinds are known: any numbers might look like dates."""
    formats = [each.format.model_copy(update={"date_numbers": None}) for each in table.spellings]
    return table.dialect(dict(zip(table.columns, formats, strict=True)))


def _partition(file: Path) -> dict[str, str | None]:
    """Return the values that folders such as `region=north` give to every row of a file."""
    folders = [name for name in file.parent.parts if re.match("[^=]+=", name)]
    schema = pa.schema({unquote(name.partition("=")[0]): pa.string() for name in folders})
    with opened(file):
        keys = pyarrow.dataset.HivePartitioning(schema).parse("/".join([*folders, file.name]))
    return dict(pyarrow.dataset.get_partition_keys(keys))
