"""Properties of the readers, on seeded random input. `--hypothesis-profile long` tries more."""

import bz2
import gzip
import io
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hparam
from hparam import HparamError
from hparam.ingest.tables.table import open_table
from hparam.settings.sources import ReadSettings

WRITERS = {
    "csv": lambda frame, file: frame.to_csv(file, index=False),
    "parquet": lambda frame, file: frame.to_parquet(file),
    "xlsx": lambda frame, file: frame.to_excel(file, index=False),
    "jsonl": lambda frame, file: frame.to_json(
        file, orient="records", lines=True, date_format="iso", double_precision=15
    ),
}

# Spaces around a cell are not kept, and a spreadsheet takes "=..." for a formula.
TEXTS = (
    st.text(st.characters(exclude_categories=["C"]) | st.sampled_from("\n\t\",;|'"), max_size=8)
    .map(str.strip)
    .filter(lambda text: not text.startswith("="))
)
SECONDS = st.integers(-(10**9), 4 * 10**9)
MOMENTS = SECONDS.map(lambda seconds: datetime(1970, 1, 1) + timedelta(seconds=seconds))
VALUES = {
    "float64": st.floats(-1e30, 1e30),
    "float32": st.floats(-1e6, 1e6, width=32),
    "float16": st.floats(-100, 100, width=16),
    "Int64": st.integers(-(2**53), 2**53),
    "UInt8": st.integers(0, 255),
    "boolean": st.booleans(),
    "str": TEXTS,
    "category": TEXTS,
    "datetime64[s]": MOMENTS,
    "datetime64[ns]": MOMENTS,
    "datetime64[us, Asia/Kolkata]": MOMENTS.filter(lambda moment: moment.year > 1950),
    "timedelta64[ms]": st.integers(-(10**9), 10**9).map(lambda n: timedelta(milliseconds=n)),
}
NOT_IN_XLSX = ("datetime64[us, Asia/Kolkata]", "timedelta64[ms]")  # pandas cannot write them.


@st.composite
def frames(draw, form):
    dtypes = [name for name in VALUES if form != "xlsx" or name not in NOT_IN_XLSX]
    n_rows = draw(st.integers(1, 12))
    columns = {"row": np.arange(n_rows) + 0.5}
    for i, dtype in enumerate(draw(st.lists(st.sampled_from(dtypes), min_size=1, max_size=5))):
        values = draw(st.lists(st.none() | VALUES[dtype], min_size=n_rows, max_size=n_rows))
        columns[f"column {i}"] = pd.Series(values, dtype=dtype)
    return pd.DataFrame(columns)


def written(frame, form):
    file = io.BytesIO()
    WRITERS[form](frame, file)
    return file.getvalue()


def assert_reads_as(cells, series):
    if series.dtype.kind == "O":
        assert cells.text.to_pylist() == series.astype(object).fillna("").tolist()
    elif series.dtype.kind in "Mm":
        since = series if series.dtype.kind == "m" else series - pd.Timestamp(0, tz=series.dt.tz)
        found = cells.read("number" if series.dtype.kind == "m" else "date")
        np.testing.assert_allclose(found, since.dt.total_seconds(), atol=1e-4, rtol=0)
    else:
        found = cells.read("boolean" if series.dtype.kind == "b" else "number")
        resolution = np.finfo(series.dtype if series.dtype.kind == "f" else float).resolution
        expected = series.to_numpy(float, na_value=np.nan)
        np.testing.assert_allclose(found, expected, 10 * resolution, max(resolution / 1e4, 1e-15))


@pytest.mark.parametrize("form", WRITERS)
@given(data=st.data())
def test_whatever_pandas_writes_is_read_as_the_same_values(form, data):
    frame = data.draw(frames(form))
    Path("rows").write_bytes(written(frame, form))

    (chunk,) = open_table(Path("rows"), ReadSettings(), ["row"]).chunks()
    assert list(chunk) == list(frame)
    for name, series in frame.items():
        assert_reads_as(chunk[name], series)


STEPS = np.arange(30)
SAMPLE = pd.DataFrame(
    {
        "amount": STEPS * 1.25,
        "town": ["Århus", "Bern", None] * 10,
        "when": pd.date_range("2024-01-05", periods=30),
        "label": STEPS % 3,
    }
)
SVMLIGHT = "".join(f"{i % 3} qid:{i // 3} 1:{i} {i + 2}:0.5\n" for i in STEPS).encode()
FILES = {form: written(SAMPLE, form) for form in WRITERS}
FILES |= {
    "csv.gz": gzip.compress(FILES["csv"], mtime=0),
    "jsonl.bz2": bz2.compress(FILES["jsonl"]),
    "utf-16": FILES["csv"].decode().encode("utf-16"),
    "spaces": SAMPLE.drop(columns="when").to_string(index=False).encode(),
    "svm": SVMLIGHT,
}
INSERTED = st.binary(max_size=4) | st.sampled_from(
    [
        b'"',
        b"\n",
        b"\r",
        b",",
        b"{",
        b"[",
        b"-",
        b"e999",
        b"9" * 30,
        b"\\ud800",
        b"$",
        b"%",
        b"null",
    ]
)


@pytest.mark.parametrize("form", FILES)
@given(data=st.data())
def test_a_cut_or_altered_file_gives_a_data_set_or_our_own_error(form, data):
    content = bytearray(FILES[form])
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        n_removed, inserted = (
            data.draw(st.sampled_from([0, 1, 4, len(content)])),
            data.draw(INSERTED),
        )
        keeps_length = data.draw(st.booleans())
        content[start : start + (len(inserted) if keeps_length else n_removed)] = inserted
    Path("rows").write_bytes(content)

    with suppress(HparamError):
        out = hparam.prepare("rows", out="d.m", target="label", force=True)
        assert (out / "manifest.toml").is_file()
