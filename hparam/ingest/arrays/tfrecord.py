"""Reads TFRecord files of `tf.train.Example`. A record holds one row, or a batch of rows."""

import itertools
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
from hparam.ingest.tables.text import compression_of
from hparam.schema.schema import Rows
from hparam.settings.sources import ReadSettings

_BLOCK_BYTES = 2**22
_MAX_BLOCK_RECORDS = 1024
_DTYPES = {"float_list": tf.float32, "int64_list": tf.int64, "bytes_list": tf.string}


def open_tfrecord(path: Path, settings: ReadSettings) -> Part:
    compression = compression_of(path) or ""
    if compression not in ("", "gzip", "zlib"):
        raise HparamError(f"{path} holds TFRecords that are packed with {compression}. Unpack it.")

    with _explaining(path), tensorflow_setup.on_cpu():
        records = tf.data.TFRecordDataset(str(path), compression.upper())
        first = next(iter(records)).numpy()
        batches = records.batch(min(max(_BLOCK_BYTES // len(first), 1), _MAX_BLOCK_RECORDS))
        dtypes, sequences = _features(batches, path)

    def read(names: list[str]) -> Iterator[Rows]:
        if used := sorted(sequences.intersection(names)):
            raise HparamError(
                f"{path}: {used[0]!r} is a feature list of a SequenceExample, which is not read. "
                "Write it as one flat feature of an Example, or name it in prepare.drop."
            )
        wanted = {name: tf.io.RaggedFeature(dtypes[name]) for name in names}
        with _explaining(path):
            for batch in batches:
                with tensorflow_setup.on_cpu():  # The caller's code must run outside this.
                    rows = _rows(tf.io.parse_example(batch, wanted), settings, path)
                yield rows

    return Part(str(path), sorted({*dtypes, *sequences}), read)


def _features(batches: tf.data.Dataset, path: Path) -> tuple[dict[str, tf.DType], set[str]]:
    """Return the dtype of each feature that any record has, and the names of any feature lists."""
    kinds: dict[str, str | None] = {}
    sequences: set[str] = set()
    for record in itertools.chain.from_iterable(batches.as_numpy_iterator()):
        try:  # An Example is stored like a SequenceExample that has only a context.
            example = tf.train.SequenceExample.FromString(record)
        except Exception:
            raise HparamError(f"{path} holds no tf.train.Example records. Convert it.") from None

        sequences.update(example.feature_lists.feature_list)
        for name in example.context.feature:
            kinds[name] = kinds.get(name) or example.context.feature[name].WhichOneof("kind")
    return {name: _DTYPES[kind or "float_list"] for name, kind in kinds.items()}, sequences


def _rows(parsed: dict[str, tf.RaggedTensor], settings: ReadSettings, path: Path) -> Rows:
    rows, counts = {}, {}
    for name, lists in parsed.items():
        flat, lengths = _numbers(lists, settings.dtypes.get(name), f"{path}: {name!r}")
        if name in (*settings.sparse, *settings.sparse.values()):
            rows[name], counts[name] = padded(flat, lengths, path), np.ones_like(lengths)
            continue

        if not (lengths.all() or name in settings.shapes):
            raise HparamError(
                f"{path}: some records lack {name!r}. Write it in each, with NaN if it is "
                "missing, or name it in prepare.drop."
            )

        shape = settings.shapes.get(name, () if lengths[0] == 1 else (int(lengths[0]),))
        size = math.prod(shape)
        if (lengths % size if name in settings.shapes else lengths != size).any():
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
