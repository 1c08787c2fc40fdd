"""Finds the files that the user gave, detects their formats, and opens them."""

import glob
import re
import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import h5py
import pandas as pd

from hparam.base import tensorflow_setup
from hparam.base.errors import HparamError, listing, option
from hparam.data.memmaps import has_npy_header
from hparam.data.raw_files import is_binary, looks_raw, stem_of
from hparam.ingest.arrays import archives, raw, svmlight
from hparam.ingest.arrays.part import Part
from hparam.ingest.arrays.values import as_array
from hparam.ingest.tables.table import Table, open_table
from hparam.ingest.tables.text import compression_of, opened
from hparam.schema.schema import Dialect, Rows
from hparam.settings.sources import ReadSettings

Source = Path | pd.DataFrame | Rows | Part

_NOTES = re.compile(r"\..*|_[^.]*|(readme|licen[cs]e)(\.(txt|rst|html|pdf))?|.*\.md", re.IGNORECASE)
_IN_WORK_FOLDER = re.compile(r"(^|/)_[^/]*/")  # Such as _temporary.
_SNIFFED_BYTES = 2**16
_SUFFIXES = {".npy": "npy", ".npz": "npz", ".h5": "hdf5", ".svm": "svmlight", ".libsvm": "svmlight"}


def expand(sources: Sequence[Source], shapes: Collection[str] = ()) -> list[Source]:
    """Replace each folder or pattern by its files, in the order of their names.

    Beside files of arrays, files with another suffix are treated as notes, and left out. But
    beside raw files, which `shapes` names, only text is. Any other may have lost its shape.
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
        formats = {file: format_of(file, shapes) for file in files}
        if "raw" in formats.values():
            found += [file for file in files if formats[file] or is_binary(file) or looks_raw(file)]
            continue
        suffixes = {file.suffix for file in files if formats[file]}
        found += [file for file in files if file.suffix in suffixes] or files
    return found


def _in_folder(folder: Path) -> list[Path]:
    """List a folder's files. Subfolders are read if it has no files, or only Parquet files."""
    entries = _without_notes(folder.iterdir())
    own = [path for path in entries if path.is_file()]
    subfolders = [path for path in entries if path.is_dir() and not path.is_symlink()]
    if not own or all(map(_is_parquet, own)):
        deeper = [file for subfolder in subfolders for file in _in_folder(subfolder)]
        return own + [file for file in deeper if not own or _is_parquet(file)]

    suffix = own[0].suffix
    if skipped := [each.name for each in subfolders if any(each.rglob(f"*{glob.escape(suffix)}"))]:
        raise HparamError(
            f"{folder} has more {suffix} files in {listing(skipped, 4)}. Give the pattern "
            f"'{folder / '**' / '*'}{suffix}' to read them too, or '{folder / '*'}{suffix}' not to."
        )
    return own


def _matching(pattern: Path) -> list[Path]:
    """List the files that match a pattern, or else those in the folders that do."""
    root = next(parent for parent in (*pattern.parents, Path()) if parent.is_dir())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    visible = (name for name in names if not _IN_WORK_FOLDER.search(name))
    matches = _without_notes(root / name for name in visible)
    files = [path for path in matches if path.is_file()]
    return files or [file for path in matches if path.is_dir() for file in _in_folder(path)]


def _without_notes(paths: Iterable[Path]) -> list[Path]:
    return sorted(path for path in paths if not _NOTES.fullmatch(path.name))


def _is_parquet(path: Path) -> bool:
    if format_of(path):  # An .npz file is a zip archive, but not of one table.
        return False
    with suppress(HparamError), opened(path) as file:  # Raw numbers may begin like gzip.
        return bool(file.read(4) == b"PAR1")
    return False


def holds_arrays(source: Source, shapes: Collection[str] = ()) -> bool:
    if isinstance(source, Path):
        return bool(format_of(source, shapes))
    return isinstance(source, Mapping)


def open_tables(
    sources: Sequence[Source],
    settings: ReadSettings,
    expected: Sequence[str],
    trained: Dialect | None = None,
) -> list[Table]:
    """Open tables. Without a `trained` dialect, the first table's is the default for the others."""
    tables: list[Table] = []
    for source in sources:
        if isinstance(source, Mapping | Part) or holds_arrays(source):
            place = source if isinstance(source, Path) else f"The {type(source).__name__}"
            raise HparamError(f"{place} holds arrays, where a table is needed. Give one.")
        try:
            table = open_table(source, settings, expected, trained)
        except HparamError:
            if isinstance(source, Path) and looks_raw(source) and not compression_of(source):
                raise raw.without_shapes(_unread(sources, settings)) from None
            raise
        tables.append(table)
        if trained is None:
            # Column kinds are not known yet, and any column of numbers might look like dates.
            formats = (x.column.model_copy(update={"date_numbers": None}) for x in table.formats)
            trained = table.dialect(dict(zip(table.columns, formats, strict=True)))
    return tables


def _unread(sources: Sequence[Source], settings: ReadSettings) -> list[Path]:
    """Return the files that seem to be raw arrays, but have no shape."""
    files = [source for source in sources if isinstance(source, Path)]
    return [file for file in files if looks_raw(file) and not format_of(file, settings.shapes)]


def format_of(path: Path, shapes: Collection[str] = ()) -> str | None:
    """Return the name of a file's array format, or None. `shapes` names the raw arrays."""
    if has_npy_header(path):
        return "npy"
    if h5py.is_hdf5(path):
        return "hdf5"
    if raw.has_shape(path, shapes):
        return "raw"
    with suppress(HparamError), opened(path) as stream:  # The file's reader reports any damage.
        start = stream.read(13)
        # A record's length, its checksum, and then a field of an Example or a SequenceExample.
        if start[12:] in (b"\x0a", b"\x12") and 0 < struct.unpack("<Q", start[:8])[0] < 2**31:
            return "tfrecord"
        if svmlight.is_svmlight(start + stream.read(_SNIFFED_BYTES)):
            return "svmlight"

    unpacked = path if compression_of(path) in (None, "zip") else path.with_suffix("")
    return _SUFFIXES.get(path.suffix.lower()) or _SUFFIXES.get(unpacked.suffix.lower())


def open_parts(sources: Sequence[Source], settings: ReadSettings) -> list[Part]:
    """Open each source as a part. Files of one array make one part together, or one a shard."""
    parts, files = [], []
    for source in sources:
        if isinstance(source, pd.DataFrame):
            raise HparamError("A DataFrame was given where arrays are needed. Give them by name.")
        if not isinstance(source, Path):
            parts.append(source if isinstance(source, Part) else _in_memory(source))
            continue

        match format_of(source, settings.shapes):
            case "npy" | "raw":
                files.append(source)
            case "npz":
                parts.append(archives.open_npz(source))
            case "hdf5":
                parts.append(archives.open_hdf5(source))
            case "svmlight":
                parts.append(svmlight.open_svmlight(source))
            case "tfrecord":
                tensorflow_setup.import_tensorflow()
                from hparam.ingest.arrays.tfrecord import open_tfrecord

                parts.append(open_tfrecord(source, settings))
            case _ if looks_raw(source):
                raise raw.without_shapes(_unread(sources, settings))
            case _:
                raise HparamError(
                    f"{source} holds no arrays in a format that hparam reads. Give .npy, .npz, "
                    f"HDF5, TFRecord or svmlight files, or raw ones with {option('shape')}."
                )

    parts += _parts_of(files, settings)
    missing = [] if settings.missing is None else settings.missing_texts
    return [replace(x, missing=missing, sparse={**x.sparse, **settings.sparse}) for x in parts]


def _in_memory(arrays: Rows) -> Part:
    try:
        return Part.of_arrays("The input", {str(n): as_array(x) for n, x in arrays.items()})
    except (TypeError, ValueError) as error:
        raise HparamError(f"The input holds something that is not an array: {error}") from None


def _shards_and_names(stems: list[str]) -> list[tuple[str, str]]:
    """Return each file's shard and array, from ID-NAME, NAME-NUMBER or NAME."""
    pairs = [(head, tail) for head, _, tail in (stem.rpartition("-") for stem in stems)]
    heads, tails = {head for head, _ in pairs}, {tail for _, tail in pairs}
    if "" not in heads and all(tail.isdecimal() for tail in tails):
        return [(number.zfill(20), name) for name, number in pairs]
    if "" not in heads and (len(tails) < len(pairs) or len(heads) == 1 < len(tails)):
        return pairs
    return [("", stem) for stem in stems]


def _parts_of(files: list[Path], settings: ReadSettings) -> list[Part]:
    """Group files into a part per shard, or per folder if several folders have the same names."""
    stems = [stem_of(x) if raw.has_shape(x, settings.shapes) else x.stem for x in files]
    pairs = _shards_and_names(stems)
    is_by_folder = len(set(pairs)) < len(pairs)
    shards: dict[tuple[Path | None, str], dict[str, Path]] = defaultdict(dict)
    for (shard, name), file in zip(pairs, files, strict=True):
        other = shards[file.parent if is_by_folder else None, shard].setdefault(name, file)
        if other != file:
            raise HparamError(
                f"{other} and {file} both hold the array {name!r}. Give only one, or name them as "
                f"shards, like {name}-1{file.suffix} and {name}-2{file.suffix}."
            )

    names = list(dict.fromkeys(name for _, name in pairs))
    parts = []
    for _, own in sorted(shards.items(), key=lambda item: str(item[0])):
        if absent := [name for name in names if name not in own]:
            raise HparamError(
                f"The shard of {listing(own.values(), limit=2)} has no file for {listing(absent)}. "
                "Add it, or remove the shard."
            )
        parts.append(Part.of_files({name: own[name] for name in names}, settings))
    return parts
