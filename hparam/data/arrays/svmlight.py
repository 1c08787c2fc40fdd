"""Sparse rows as svmlight text: a label, then `id:value` pairs, on each line."""

import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hparam.core.errors import HparamError
from hparam.core.schema import Rows
from hparam.data.arrays.lists import padded
from hparam.data.arrays.part import Part
from hparam.data.tables.text import TextFile

_BLOCK_LINES = 1024
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_IGNORED = r"#.*|qid:\d+"
_LINE = rf"^{_NUMBER}(\s+\d{{1,9}}:{_NUMBER})*$"


def is_svmlight(start: bytes) -> bool:
    """A table of a number and a time of day looks the same, but has one pair on every line."""
    lines = re.sub(_IGNORED, "", start.decode("utf-8-sig", "replace")).strip().splitlines()
    return any(re.match(rf"{_NUMBER}(\s+\d+:{_NUMBER}){{2}}", line) for line in lines[:20])


def open_svmlight(path: Path) -> Part:
    def read(_: list[str]) -> Iterator[Rows]:
        with (
            TextFile.open(path, None).stream() as stream,
            io.TextIOWrapper(stream, "utf-8-sig") as text,
        ):
            for first_line in itertools.count(1, _BLOCK_LINES):
                if not (lines := list(itertools.islice(text, _BLOCK_LINES))):
                    return
                if rows := _parse(lines, first_line, path):
                    yield rows

    return Part(str(path), ["label", "ids", "values"], read, sparse={"ids": "values"})


def _parse(lines: list[str], first_line: int, path: Path) -> Rows | None:
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(pa.array(lines), _IGNORED, ""))
    is_filled = np.asarray(pc.not_equal(text, ""))
    for i in np.flatnonzero(is_filled & ~np.asarray(pc.match_substring_regex(text, _LINE)))[:1]:
        raise HparamError(
            f"{path}: line {first_line + i:,} is {lines[i].strip()[:60]!r}, but svmlight has one "
            "label and then id:value pairs. Correct it."
        )
    if not is_filled.any():
        return None

    words = pc.utf8_split_whitespace(pc.replace_substring(text.filter(is_filled), ":", " "))
    numbers, offsets = np.asarray(words.flatten().cast(pa.float64())), np.asarray(words.offsets)
    pairs, lengths = np.delete(numbers, offsets[:-1]), np.diff(offsets) // 2
    return {
        "label": numbers[offsets[:-1]].astype(np.float32),
        "ids": padded(pairs[0::2].astype(np.int32), lengths, path),
        "values": padded(pairs[1::2].astype(np.float32), lengths, path),
    }
