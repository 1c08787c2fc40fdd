"""Encodings, archives and folders of tables, and files that are damaged or endless."""

import bz2
import gzip
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.ingest.tables.delimited import open_delimited
from hparam.ingest.tables.text import MAX_ROW_BYTES, TextFile
from hparam.schema.schema import Dialect
from hparam.settings.sources import ReadSettings
from tests.builders import column, prepared

FRAME = pd.DataFrame({"x": np.arange(60) % 17 / 4, "y": np.arange(60) / 8})
CSV = FRAME.to_csv(index=False)


def prepare(source, **options):
    return open_dataset(hparam.prepare(source, out="d.m", force=True, **{"target": "y", **options}))


def n_rows(dataset):
    return sum(split.n_rows for split in dataset.splits.values())


def towns(*names):
    return "town,y\n" + "".join(f"{names[i % len(names)]},{i / 2}\n" for i in range(40))


def write_zip(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def rewrite_workbook(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: change(archive.read(name)) for name in archive.namelist()}
    write_zip(path, **members)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("name", ["Århus", "½", "“quoted”", "東京"])
def test_unicode_needs_no_option(encoding, name):
    text = towns("Bern", "Cork") + f"{name},1\n"
    (found,) = prepared(text.encode(encoding)).schema.arrays["categories"].categories
    assert {*found} == {"Bern", "Cork", name}


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Київ", "cp1251"), ("Łódź", "cp1250"), ("Århus", "cp1252"), ("東京", "shift_jis")],
)
def test_a_code_page_is_never_guessed(name, encoding):
    with pytest.raises(HparamError, match=r"is not all utf-8 text.*read\.encoding"):
        prepared(towns("Bern", name).encode(encoding))


def test_a_code_page_that_was_named_is_remembered():
    Path("rows.csv").write_bytes(towns("Київ", "Луцьк").encode("cp1251"))
    dataset = prepare("rows.csv", settings={"read.encoding": "cp1251"})
    assert dataset.schema.arrays["categories"].categories == [["Київ", "Луцьк"]]
    for encoding in ("cp1251", "utf-8"):
        Path("more.csv").write_bytes(towns("Луцьк").encode(encoding))
        grown = open_dataset(hparam.prepare("more.csv", out="d.m", append=True))
        assert column(grown, "town", "training")[-1] == 2


def test_a_file_that_is_cut_within_a_character_gets_one_message():
    Path("rows.csv").write_bytes((towns("Київ", "Луцьк") + "Київ").encode()[:-1])
    with pytest.raises(HparamError, match=r"rows\.csv is not all utf-8 text"):
        prepare("rows.csv")


@pytest.mark.parametrize(
    "content",
    [
        b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM" + np.arange(99.0).tobytes(),
        b"CDF\1" + np.arange(99, dtype=">i4").tobytes(),
        b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500),
        np.linspace(0, 1, 999, dtype=np.float32).tobytes(),
        b"@relation r\n@attribute x real\n@attribute y real\n@DATA\r\n" + b"1,2\n3,4\n" * 20,
        b"@problemName p\n@data\n" + b"1,2,3:a\n" * 20,
    ],
    ids=["matlab-5", "netcdf-3", "xls", "raw", "arff", "ts"],
)
def test_a_format_that_is_not_read_gets_one_message(content):
    with pytest.raises(HparamError, match=r"format that hparam does not read.*save arrays as"):
        prepared(content)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_bytes(bz2.compress(CSV.encode(), 1)),
        lambda path: write_zip(path, **{"in/rows.csv": CSV, "__MACOSX/._rows.csv": "\0"}),
        lambda path: write_zip(path, **{"rows.parquet": FRAME.to_parquet()}),
        lambda path: FRAME.to_csv(path, index=False, compression="zip"),
    ],
)
def test_a_compressed_table_is_read_under_any_name(write):
    write(Path("rows [final]"))
    assert prepare("rows [final]").fingerprint() == prepared(CSV).fingerprint()


def test_a_plain_table_is_read_under_the_name_of_a_compressed_one():
    assert prepared(CSV, "rows.csv.gz").fingerprint() == prepared(CSV).fingerprint()


def test_text_that_starts_like_zlib_is_text():
    assert prepared(CSV.replace("x", "x^2")).schema.arrays["numbers"].columns == ["x^2"]


def test_a_zip_archive_of_several_files_is_refused():
    write_zip("two.zip", **{"a.csv": CSV, "b.csv": CSV})
    with pytest.raises(HparamError, match=r"of 2 files \(a.csv, b.csv\)"):
        prepare("two.zip")


def test_a_list_on_one_long_line_is_read_whole_and_refused_if_cut_short():
    frame = pd.DataFrame({"x": np.arange(9000) % 7, "note": "}{," * 200, "y": np.arange(9000) / 2})
    text = frame.to_json(orient="records")
    assert len(text) > MAX_ROW_BYTES

    assert n_rows(prepared(text)) == 9000
    with pytest.raises(HparamError, match="ends before its list does"):
        prepared(text[: text.rindex(',{"x"')], "cut")


@pytest.mark.parametrize("source", ["in [1]", "in [1]/**/*.parquet", "in [1]/year=*"])
def test_the_folders_of_a_partitioned_table_are_columns(source):
    frame = FRAME.assign(year=2020 + FRAME.index % 2, area=["far north", "s/w", None] * 20)
    frame.to_parquet("in [1]", partition_cols=["year", "area"])
    Path("in [1]/_SUCCESS").touch()
    Path("in [1]/README.md").write_text("About these rows")
    dataset = prepare(source)

    assert n_rows(dataset) == 60
    assert dataset.schema.arrays["numbers"].columns == ["x", "year"]
    assert dataset.schema.arrays["categories"].categories == [["", "far north", "s/w"]]


def test_a_folder_that_all_the_files_share_is_no_column(capsys):
    Path("run=3").mkdir()
    FRAME.to_csv("run=3/rows.csv", index=False)
    assert prepare("run=3/rows.csv").fingerprint() == prepared(CSV).fingerprint()
    assert capsys.readouterr().err.count("run") == 0


def test_files_in_subfolders_are_read_or_asked_about():
    for folder in ("in", "in/a", "in/a/b"):
        Path(folder).mkdir()
        FRAME.to_parquet(f"{folder}/rows.parquet")
    assert n_rows(prepare("in")) == n_rows(prepare("in/**/*.parquet")) == 180

    for file in Path("in").rglob("*.parquet"):
        file.rename(file.with_suffix(".csv")).write_text(CSV)
    with pytest.raises(HparamError, match=r"Give the pattern 'in/\*\*/\*.csv' to read them too"):
        prepare("in")
    assert (n_rows(prepare("in/**/*.csv")), n_rows(prepare("in/*.csv"))) == (180, 60)


@pytest.mark.parametrize("source", ["in", "in/*"])
def test_a_table_is_read_even_if_it_is_named_like_a_note(source):
    Path("in").mkdir()
    for name in ("fees.csv", "license.csv", "_old.csv", "LICENSE", "README.txt", "_SUCCESS"):
        Path("in", name).write_text(CSV)
    assert n_rows(prepare(source)) == 180


def test_a_wide_table_is_read_in_batches_of_many_rows():
    row = ",".join(["0.123456789012345"] * 4000)
    Path("wide.csv").write_text(f"{row}\n" * 150)
    file = TextFile.open(Path("wide.csv"), "utf-8")
    reader = open_delimited(file, ReadSettings(header=False, separator=","), (), Dialect())
    assert [len(columns[0]) for columns in reader.read()] == [150]


def formulas(stored):
    book = openpyxl.Workbook()
    book.active.append(["x", "twice", "y"])
    for row, (x, y) in enumerate(FRAME.to_numpy(), 2):
        book.active.append([x, f"=A{row}*2" if row == 9 else 2 * x, y])
    book.save("rows.xlsx")
    rewrite_workbook(
        "rows.xlsx", lambda xml: xml.replace(b"<v />", stored).replace(b"<v></v>", stored)
    )
    return "rows.xlsx"


@pytest.mark.parametrize("stored", [b"", b"<v />", b"<v>0</v>"])
def test_a_formula_without_a_result_is_named_unless_its_column_is_dropped(stored):
    with pytest.raises(HparamError, match=r"'twice' has a formula .* in cell B9.*recalculate"):
        prepare(formulas(stored))
    assert n_rows(prepare("rows.xlsx", drop="twice")) == 60


def test_a_formula_with_a_result_is_read():
    dataset = prepare(formulas(b"<v>3.25</v>"), settings={"prepare.split": "order"})
    assert column(dataset, "twice", "training")[7] == 3.25


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"<t>x</t>", b"<t>" + b"x" * 3 * MAX_ROW_BYTES + b"</t>", "a row of over 4 MiB"),
        (b"</sheetData>", b"", "Cannot read rows.xlsx"),
        (
            b"schemas.openxmlformats.org/officeDocument/2006/relationships",
            b"purl.oclc.org/ooxml/officeDocument/relationships",
            "Strict Open XML",
        ),
    ],
    ids=["huge cell", "damaged", "strict"],
)
def test_a_workbook_that_cannot_be_read_is_refused(old, new, message):
    FRAME.to_excel("rows.xlsx", index=False)
    rewrite_workbook("rows.xlsx", lambda xml: xml.replace(old, new))
    with pytest.raises(HparamError, match=message):
        prepare("rows.xlsx")


@pytest.mark.parametrize(
    ("start", "filling"),
    [
        ("x,y\n1,", "9"),
        ('x,y\n1,"', "9\n"),
        ("x y\n1 2\n3 ", "9"),
        ('{"x": 1, "y": 2}\n{"x": "', "9"),
        ('[{"x": 1, "y": 2}, {"x": [', "{},\n"),
        ("1 1:1 2:1\n0 ", "1:1 "),
    ],
)
def test_an_endless_row_is_refused_before_the_end_of_the_file_is_read(start, filling):
    endless = gzip.compress((start + filling * (5 * MAX_ROW_BYTES // len(filling))).encode(), 1)
    Path("rows.gz").write_bytes(endless)
    with pytest.raises(HparamError, match="a row of over 4 MiB"):
        prepare("rows.gz", target="label" if ":1" in filling else "y")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"x": "ab\\ud800", "y": 1}', r"'x' has half of a Unicode character, in 'ab\\ud800'"),
        ('{"x": ' + '{"a":' * 5000, "line 31 is nested too deeply"),
        ('{"x": 1, "y": 2', "line 31 is not JSON"),
        ("[1, 2]", "line 31 holds no object"),
    ],
    ids=["half a character", "deep", "cut", "list"],
)
def test_a_bad_line_of_json_is_named(line, message):
    with pytest.raises(HparamError, match=message):
        prepared(FRAME[:30].to_json(orient="records", lines=True) + line)


def test_a_comment_above_json_is_named():
    with pytest.raises(HparamError, match="line 1 is not JSON"):
        prepared("// exported\n" + FRAME.to_json(orient="records", lines=True))


def test_a_study_file_or_a_setting_that_is_nested_too_deeply_is_refused(cli):
    Path("deep.toml").write_text("seed = " + "{a = " * 3000)
    for option in (["--config", "deep.toml"], ["--set", "seed=" + "[" * 3000]):
        refused = cli("prepare", "rows.csv", *option)
        assert (refused.status, "nested too deeply" in refused.err) == (2, True)
