"""Reads sparse rows from svmlight text: a label, then `id:value` pairs, on each line."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hparam.base.errors import HparamError
from hparam.ingest.arrays.part import Part, padded
from hparam.ingest.tables.text import TextFile
from hparam.schema.schema import Rows

_BLOCK_LINES = 1024
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_QUERY = r"qid:(?P<qid>\d{1,18})\b"
_IGNORED = rf"#.*|{_QUERY}"
_LINE = rf"^{_NUMBER}(\s+\d{{1,9}}:{_NUMBER})*$"


def is_svmlight(start: bytes) -> bool:
    """Return whether a line has two `id:value` pairs. A single pair could be a time of day."""
    lines = re.sub(_IGNORED, "", start.decode("utf-8-sig", "replace")).strip().splitlines()
    return any(re.match(rf"{_NUMBER}(\s+\d+:{_NUMBER}){{2}}", line) for line in lines[:20])


def open_svmlight(path: Path) -> Part:
    file = TextFile.open(path, "utf-8")

    def read(names: list[str]) -> Iterator[Rows]:
        all_lines, first_line = file.lines(), 1
        while lines := list(itertools.islice(all_lines, _BLOCK_LINES)):
            if rows := _parse(lines, first_line, path, needs_queries="qid" in names):
                yield rows
            first_line += len(lines)

    keys = ["qid"] if re.search(rf"(?m)^[^#\n]*{_QUERY}", file.head) else []
    return Part(
        str(path), ["label", "ids", "values", *keys], read, sparse={"ids": "values"}, keys=keys
    )


def _parse(lines: list[str], first_line: int, path: Path, *, needs_queries: bool) -> Rows | None:
    written = pa.array(lines)
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(written, _IGNORED, ""))
    is_filled = np.asarray(pc.not_equal(text, ""))
    queries = pc.extract_regex(written, rf"^[^#]*{_QUERY}")
    is_valid = np.asarray(pc.match_substring_regex(text, _LINE))
    if needs_queries:
        is_valid = is_valid & np.asarray(queries.is_valid())
    if (is_bad := is_filled & ~is_valid).any():
        i = int(is_bad.argmax())
        query = ", a qid" if needs_queries else ""
        raise HparamError(
            f"{path}: line {first_line + i:,} is {lines[i].strip()[:60]!r}, but svmlight has one "
            f"label{query} and then id:value pairs. Correct it."
        )
    if not is_filled.any():
        return None

    words = pc.utf8_split_whitespace(pc.replace_substring(text.filter(is_filled), ":", " "))
    numbers, offsets = np.asarray(words.flatten().cast(pa.float64())), np.asarray(words.offsets)
    pairs, lengths = np.delete(numbers, offsets[:-1]), np.diff(offsets) // 2
    are_whole = pc.all(pc.match_substring_regex(text, r"^([-+]?\d{1,9}(\s|$)|$)")).as_py()
    with np.errstate(over="ignore"):  # The data set's checks report an infinite value.
        rows = {
            "label": numbers[offsets[:-1]].astype(np.int32 if are_whole else np.float32),
            "ids": padded(pairs[0::2].astype(np.int32), lengths, path),
            "values": padded(pairs[1::2].astype(np.float32), lengths, path),
        }
    if needs_queries:
        rows["qid"] = np.asarray(queries.filter(is_filled).field("qid").cast(pa.int64()))
    return rows
