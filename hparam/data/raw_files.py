"""Recognises files of bare numbers, and says which options would describe them."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from hparam.base.errors import IS_FROM_PYTHON, option

_TYPED_SUFFIX = re.compile(r"\.(f|i|u|float|int|uint)(8|16|32|64)", re.IGNORECASE)
_OTHER_SUFFIXES = ("", ".bin", ".dat", ".m", ".memmap", ".mmap", ".raw")
_KINDS = {"f": "float", "i": "int", "u": "uint"}
_SNIFFED_BYTES = 2**16
_MAX_LISTED = 12

RAW_DTYPE = "float32"
"""What a raw file holds, unless the user says otherwise."""


def stem_of(path: Path) -> str:
    """Return a file's name up to its first dot, which names its array."""
    return path.name.partition(".")[0]


def dtype_in_name(path: Path) -> str | None:
    """Return the dtype that a suffix such as `.u8` or `.float64` suggests."""
    match = _TYPED_SUFFIX.fullmatch(path.suffix)
    return _KINDS[match[1][0].lower()] + match[2] if match else None


def looks_raw(path: Path) -> bool:
    """Return whether a file is named as raw arrays are, and is not text."""
    if dtype_in_name(path):
        return True
    return path.suffix.lower() in _OTHER_SUFFIXES and is_binary(path)


def is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\0" in file.read(_SNIFFED_BYTES)


def describing(files: Iterable[Path]) -> str:
    """Return the options that these files need, with an N for each size that the user must give."""
    by_name = dict(list({stem_of(file): file for file in files}.items())[:_MAX_LISTED])
    dtypes = {name: dtype_in_name(file) or RAW_DTYPE for name, file in by_name.items()}
    unusual = {name: dtype for name, dtype in dtypes.items() if dtype != RAW_DTYPE}
    options = [by_array("shape", dict.fromkeys(by_name, "N")), by_array("dtype", unusual)]
    return (
        f"{' '.join(filter(None, options))}, where N is the size of one row, like 1, 16 or 52x10. "
        f"Values are {RAW_DTYPE} unless {option('dtype')} says otherwise"
    )


def by_array(argument: str, values: Mapping[str, str]) -> str:
    """Spell an option that takes a value for each array."""
    if values and IS_FROM_PYTHON.get():
        return option(argument, dict(values))
    return " ".join(option(argument, f"{name}={value}") for name, value in values.items())
