"""TFRecord files, and sparse rows from their text to their export."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import hparam
from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.ingest.sources import open_parts
from hparam.settings.sources import ReadSettings
from tests import sessions

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.random((60, 3, 2), np.float32), np.arange(60) % 3
IN_ORDER = {"prepare.split": "order"}


def prepare(source, out="out.m", target="y", **settings):
    return open_dataset(hparam.prepare(source, out=out, target=target, settings=settings))


def write_records(records, compression=""):
    def feature(values):
        if isinstance(values, bytes):
            return {"bytes_list": {"value": [values]}}
        kind = "float_list" if np.asarray(values).dtype.kind == "f" else "int64_list"
        return {kind: {"value": np.ravel(values).tolist()}}

    with tf.io.TFRecordWriter("rows", compression) as file:
        for record in records:
            features = {name: feature(values) for name, values in record.items()}
            file.write(tf.train.Example(features={"feature": features}).SerializeToString())
    return "rows"


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_record_is_a_row(compression):
    path = write_records(({"x": x, "y": y} for x, y in zip(X, Y, strict=True)), compression)
    plain = prepare({"x": X.reshape(60, 6), "y": Y}, "plain.m")
    assert prepare(path).fingerprint() == plain.fingerprint()


@pytest.mark.parametrize("start", [b"\x78\x01", b"\x78\x9c", b"\x1f\x8b", b"\x1f\x8b\x08"])
def test_the_length_of_a_record_is_not_taken_for_a_compression(start):
    def record(n_bytes):
        features = {"x": {"bytes_list": {"value": [bytes(n_bytes)]}}}
        return tf.train.Example(features={"feature": features}).SerializeToString()

    length = int.from_bytes(start, "little")
    n_bytes = 2 * length - len(record(length))
    path = Path(write_records([{"x": bytes(n_bytes)}]))
    assert path.read_bytes().startswith(start)

    (part,) = open_parts([path], ReadSettings(dtypes={"x": "uint8"}))
    assert next(part.blocks({"x": None}))["x"].shape == (1, n_bytes)


def test_a_record_may_be_a_batch_and_hold_raw_bytes():
    batches = (slice(25), slice(25, 50), slice(50, 60))
    path = write_records({"x": X[rows].tobytes(), "y": Y[rows]} for rows in batches)
    read = {"dtypes": {"x": "float32"}, "shapes": {"x": [3, 2], "y": []}}

    with pytest.raises(HparamError, match=r"'x' holds bytes.*read.dtypes"):
        prepare(path)
    with pytest.raises(HparamError, match=r"'y' has 10, 25 values in a record.*read.shapes"):
        prepare(path, read=read | {"shapes": {"x": [3, 2]}})
    assert (
        prepare(path, read=read).fingerprint() == prepare({"x": X, "y": Y}, "plain.m").fingerprint()
    )


def test_a_feature_that_the_first_record_lacks_is_refused_unless_dropped():
    records = [{"x": x, "y": y, "extra": x[0, 0]} for x, y in zip(X, Y, strict=True)]
    del records[0]["extra"]
    with pytest.raises(HparamError, match="some records lack 'extra'"):
        prepare(write_records(records))
    assert prepare("rows", **{"prepare.drop": ["extra"]}).schema.inputs == ["x"]


@pytest.mark.parametrize("context", [{}, {"y": {"int64_list": {"value": [1]}}}])
def test_the_sequences_of_a_sequence_example_are_refused_by_name(context):
    steps = {"feature": [{"float_list": {"value": [0.5]}}] * 3}
    example = tf.train.SequenceExample(feature_lists={"feature_list": {"y2": steps}})
    if context:
        example.context.CopyFrom(tf.train.Features(feature=context))
    with tf.io.TFRecordWriter("rows") as file:
        file.write(example.SerializeToString())

    with pytest.raises(HparamError, match="'y2' is a feature list of a SequenceExample"):
        prepare("rows", target="y" if context else "y2")


def test_a_file_that_was_cut_short_is_refused():
    path = Path(write_records({"x": x, "y": y} for x, y in zip(X, Y, strict=True)))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(HparamError, match=r"Cannot read rows: .*truncated"):
        prepare(path)


def test_svmlight_text_and_lists_in_records_are_the_same_rows():
    text = "# a remark\n" + "+1 qid:4 3:0.5 70:2e1 # two\n-1 9:1\n\n-1\n" * 7
    Path("rows.gz").write_bytes(gzip.compress(text.encode()))
    lists = [(1.0, [3, 70], [0.5, 20]), (-1.0, [9], [1.0]), (-1.0, np.zeros(0, int), [])] * 7
    records = write_records({"label": y, "ids": ids, "values": x} for y, ids, x in lists)

    for source, read in (("rows.gz", {}), (records, {"sparse": {"ids": "values"}})):
        dataset = prepare(source, f"{source}.m", "label", read=read, **IN_ORDER)
        rows = dataset.splits["training"].take(np.arange(3))

        assert rows["ids"].tolist() == [[3, 70], [9, 0], [0, 0]]
        assert rows["values"].tolist() == [[0.5, 20], [1, 0], [0, 0]]
        assert rows["label"].tolist() == [1, 0, 0]
        assert dataset.schema.heads["label"].classes == ["-1", "1"]
        assert dataset.schema.arrays["ids"].sparse.n_ids == 71


@pytest.mark.parametrize(
    ("line", "message"), [("1 3:x", "line 2 is '1 3:x'"), ("1 99999999:1", "limit of 16,777,216")]
)
def test_a_bad_svmlight_line_is_named(line, message):
    Path("rows.txt").write_text(f"1 2:1 3:1\n{line}\n")
    with pytest.raises(HparamError, match=message):
        prepare("rows.txt", target="label")


def test_a_sparse_row_beyond_the_limit_is_refused():
    Path("rows.txt").write_text("1 " + " ".join(f"{i}:1" for i in range(16_385)))
    with pytest.raises(HparamError, match="16,385 entries, but the limit is 16,384"):
        prepare("rows.txt", target="label")


def test_sparse_rows_are_learnt_and_served_at_any_length(tmp_path):
    ids = RANDOM.integers(0, 40, (1500, 4)) * 2500
    labels = np.where((ids < 20_000).any(axis=1), 1, -1)
    lines = [f"{y} " + " ".join(f"{i}:1" for i in row) for y, row in zip(labels, ids, strict=True)]
    Path("rows.txt").write_text("\n".join(lines))
    Path("new.txt").write_text("0 2500:1 50000:1\n0 50000:1 60000:1 70000:1 80000:1 9999999:1\n")

    session = sessions.Session(
        hparam.prepare("rows.txt", out="d.m", target="label"), {"max_epochs": 8}
    )
    (table,) = session.learner.averaged.tables
    unused = table[1:2500].numpy()
    progress, _ = session.train()
    served = sessions.exported(session, tmp_path / "model")

    scores = served.score(session.validation, session.schema, session.statistics)
    assert scores["label"].metrics["accuracy"] > 0.97
    assert scores["label"].loss == pytest.approx(progress.best.scores["label"].loss, rel=1e-4)
    assert hparam.predict("model", "new.txt")["label"].tolist() == [1, -1]
    np.testing.assert_array_equal(table[1:2500], unused)
