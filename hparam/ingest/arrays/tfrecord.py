"""Reads TFRecord files of `tf.train.Example`. A record holds one row, or a batch of rows."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from hparam.base import tensorflow_setup
from hparam.base.errors import HparamError, listing
from hparam.ingest.arrays.part import Part, padded
from hparam.schema.schema import Rows
from hparam.settings.sources import ReadSettings

_BLOCK_BYTES = 2**22
_MAX_BLOCK_RECORDS = 1024
_DTYPES = {"float_list": tf.float32, "int64_list": tf.int64, "bytes_list": tf.string}


def open_tfrecord(path: Path, compression: str, settings: ReadSettings) -> Part:
    with _explaining(path), tensorflow_setup.on_cpu():
        records = tf.data.TFRecordDataset(str(path), compression)
        first = next(iter(records)).numpy()
    try:
        features = tf.train.Example.FromString(first).features.feature
    except Exception:
        raise HparamError(f"{path} does not hold tf.train.Example records. Convert it.") from None

    dtypes = {n: _DTYPES.get(features[n].WhichOneof("kind"), tf.float32) for n in sorted(features)}
    n_records = min(max(_BLOCK_BYTES // len(first), 1), _MAX_BLOCK_RECORDS)

    def read(names: list[str]) -> Iterator[Rows]:
        wanted = {name: tf.io.RaggedFeature(dtypes[name]) for name in names}
        with _explaining(path):
            for batch in records.batch(n_records):
                with tensorflow_setup.on_cpu():  # The caller's code must run outside this.
                    rows = _rows(tf.io.parse_example(batch, wanted), settings, path)
                yield rows

    return Part(str(path), list(dtypes), read)


def _rows(parsed: dict[str, tf.RaggedTensor], settings: ReadSettings, path: Path) -> Rows:
    rows, counts = {}, {}
    for name, lists in parsed.items():
        flat, lengths = _numbers(lists, settings.dtypes.get(name), f"{path}: {name!r}")
        if name in (*settings.sparse, *settings.sparse.values()):
            rows[name], counts[name] = padded(flat, lengths, path), np.ones_like(lengths)
            continue

        shape = settings.shapes.get(name, () if lengths[0] == 1 else (int(lengths[0]),))
        size = math.prod(shape)
        if not size or (lengths % size if name in settings.shapes else lengths != size).any():
            raise HparamError(
                f"{path}: {name!r} has {listing(np.unique(lengths), 4)} values in a record, which "
                f"do not make rows of shape {list(shape)}. Give the shape of a row in read.shapes, "
                "or pair ids with values in read.sparse."
            )
        rows[name], counts[name] = flat.reshape(-1, *shape), lengths // size

    first, *others = counts
    if uneven := [name for name in others if (counts[name] != counts[first]).any()]:
        raise HparamError(
            f"{path}: a record has different numbers of rows of {first!r} and of {uneven[0]!r}. If "
            "it holds a batch, give every feature's row shape in read.shapes: [] for one value."
        )
    for ids, values in settings.sparse.items():
        if {ids, values} <= parsed.keys() and tf.reduce_any(
            parsed[ids].row_splits != parsed[values].row_splits
        ):
            raise HparamError(f"{path}: {ids!r} and {values!r} differ in length. Fix the record.")
    return rows


def _numbers(
    lists: tf.RaggedTensor, dtype: str | None, place: str
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return all the records' values in one array, and how many each record has."""
    if lists.dtype != tf.string:
        return lists.values.numpy(), lists.row_lengths().numpy()

    n_bytes = tf.reduce_sum(tf.strings.length(lists), axis=1).numpy().astype(np.int64)
    if dtype is None or (n_bytes % np.dtype(dtype).itemsize).any():
        raise HparamError(
            f"{place} holds bytes. If they are a raw array, give its dtype in read.dtypes. "
            "Otherwise name it in prepare.drop."
        )
    return np.frombuffer(b"".join(lists.values.numpy()), dtype), n_bytes // np.dtype(dtype).itemsize


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        cause = error.message.rpartition("}}")[2].partition("[Op:")[0].strip()
        raise HparamError(f"Cannot read {path}: {cause}. Copy or write it again.") from None
