"""Tells the formats of arrays apart by their first bytes, and gathers files into parts."""

import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from hparam.base import tensorflow_setup
from hparam.base.errors import HparamError, listing
from hparam.data.memmaps import has_npy_header
from hparam.ingest.arrays import archives, svmlight
from hparam.ingest.arrays.part import Part
from hparam.ingest.tables.text import opened
from hparam.schema.schema import Rows
from hparam.settings.sources import ReadSettings

_SNIFFED_BYTES = 2**16
_SUFFIXES = {".npy": "npy", ".npz": "npz", ".h5": "hdf5", ".svm": "svmlight", ".libsvm": "svmlight"}
_RECORD_COMPRESSIONS = {"GZIP": 16 + zlib.MAX_WBITS, "ZLIB": zlib.MAX_WBITS}


def format_of(path: Path) -> str | None:
    """Return None for a file that holds no arrays."""
    if has_npy_header(path):
        return "npy"
    if archives.is_hdf5(path):
        return "hdf5"
    if _record_compression(path) is not None:
        return "tfrecord"
    with suppress(HparamError), opened(path) as stream:  # The file's own reader names any damage.
        if svmlight.is_svmlight(stream.read(_SNIFFED_BYTES)):
            return "svmlight"
    return _SUFFIXES.get(Path(re.sub(r"\.(gz|bz2|zst)$", "", path.name.lower())).suffix)


def open_parts(
    sources: Sequence[Path | pd.DataFrame | Rows | Part], settings: ReadSettings
) -> list[Part]:
    """Open each source as a part. `.npy` files make one part together, or one for each shard."""
    parts, loose = [], []
    for source in sources:
        if isinstance(source, pd.DataFrame):
            raise HparamError("A DataFrame was given where arrays are needed. Give them by name.")
        if not isinstance(source, Path):
            parts.append(source if isinstance(source, Part) else _in_memory(source))
            continue

        match format_of(source):
            case "npy":
                loose.append(source)
            case "npz":
                parts.append(archives.open_npz(source))
            case "hdf5":
                parts.append(archives.open_hdf5(source))
            case "svmlight":
                parts.append(svmlight.open_svmlight(source))
            case "tfrecord":
                tensorflow_setup.import_tensorflow()
                from hparam.ingest.arrays.tfrecord import open_tfrecord

                parts.append(open_tfrecord(source, _record_compression(source) or "", settings))
            case _:
                raise HparamError(
                    f"{source} holds no arrays. Give .npy, .npz, HDF5, TFRecord or svmlight files."
                )
    return parts + (_npy_parts(loose) if loose else [])


def _in_memory(arrays: Rows) -> Part:
    try:
        return Part.of_arrays("The input", {str(n): np.asarray(x) for n, x in arrays.items()})
    except (TypeError, ValueError) as error:
        raise HparamError(f"The input holds something that is no array: {error}") from None


def _record_compression(path: Path) -> str | None:
    """Return a TFRecord file's compression as TensorFlow names it, or None for another file."""
    with path.open("rb") as file:
        starts = {"": file.read(_SNIFFED_BYTES)}
    for name, bits in _RECORD_COMPRESSIONS.items():
        with suppress(zlib.error):
            starts[name] = zlib.decompressobj(bits).decompress(starts[""], 13)

    for name, start in reversed(starts.items()):
        # A record's length, its checksum, and then the first field of an Example.
        if start[12:13] == b"\n" and 0 < struct.unpack("<Q", start[:8])[0] < 2**31:
            return name
    return None


def _shards_and_names(files: list[Path]) -> list[tuple[str, str]]:
    """Shards are named ID-NAME.npy or NAME-NUMBER.npy. Any other file is named by its stem."""
    pairs = [(head, tail) for head, _, tail in (file.stem.rpartition("-") for file in files)]
    heads, tails = {head for head, _ in pairs}, {tail for _, tail in pairs}
    if "" not in heads and all(tail.isdecimal() for tail in tails):
        return [(number.zfill(20), name) for name, number in pairs]
    if "" not in heads and (len(tails) < len(pairs) or len(heads) == 1 < len(tails)):
        return pairs
    return [("", file.stem) for file in files]


def _npy_parts(files: list[Path]) -> list[Part]:
    """Files of the same name in several folders make a part for each folder."""
    pairs = _shards_and_names(files)
    is_by_folder = len(set(pairs)) < len(pairs)
    shards: dict[tuple[Path | None, str], dict[str, Path]] = defaultdict(dict)
    for (shard, name), file in zip(pairs, files, strict=True):
        shards[file.parent if is_by_folder else None, shard][name] = file

    names = list(dict.fromkeys(name for _, name in pairs))
    parts = []
    for _, own in sorted(shards.items(), key=lambda item: str(item[0])):
        if absent := [name for name in names if name not in own]:
            raise HparamError(
                f"The shard of {listing(own.values(), limit=2)} has no file for {listing(absent)}. "
                "Add it, or remove the shard."
            )
        parts.append(Part.of_files({name: own[name] for name in names}))
    return parts
