"""What the user may give as rows, and the readers that open it."""

import glob
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from hparam.core.data_settings import ReadSettings
from hparam.core.errors import HparamError
from hparam.core.schema import Rows
from hparam.data.arrays.finding import find_parts, format_of
from hparam.data.arrays.part import Part
from hparam.data.tables.table import Table, open_table

Source = Path | pd.DataFrame | Rows


def expand(sources: Sequence[Source]) -> list[Source]:
    """Replace each folder or pattern by its files, in the order of their names.

    Beside files of arrays, files with another suffix are taken for notes, and left out.
    """
    found: list[Source] = []
    for source in sources:
        if not isinstance(source, Path) or source.is_file():
            found.append(source)
            continue

        matches = source.iterdir() if source.is_dir() else map(Path, glob.glob(str(source)))  # noqa: PTH207
        files = sorted(path for path in matches if path.is_file() and path.name[0] not in "._")
        if not files:
            cause = "holds no files" if source.is_dir() else "does not exist"
            raise HparamError(f"{source} {cause}. Check the path.")
        suffixes = {file.suffix for file in files if format_of(file)}
        found += [file for file in files if file.suffix in suffixes] or files
    return found


def holds_arrays(source: Source) -> bool:
    return bool(format_of(source)) if isinstance(source, Path) else isinstance(source, Mapping)


def open_tables(
    sources: Sequence[Source], settings: ReadSettings, expected: Sequence[str]
) -> list[Table]:
    tables = []
    for source in sources:
        if isinstance(source, Mapping) or holds_arrays(source):
            raise HparamError(f"{_name(source)} holds arrays, where a table is needed. Give one.")
        tables.append(open_table(source, settings, expected))
    return tables


def open_parts(
    sources: Sequence[Source], settings: ReadSettings, scratch: Path | None = None
) -> list[Part]:
    arrays = [source for source in sources if not isinstance(source, pd.DataFrame)]
    if len(arrays) < len(sources):
        raise HparamError("A DataFrame was given where arrays are needed. Give them by name.")
    return find_parts(arrays, settings, scratch)


def _name(source: Source) -> str:
    return str(source) if isinstance(source, Path) else f"The {type(source).__name__}"
