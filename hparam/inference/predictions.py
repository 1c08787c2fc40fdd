"""Predicts one row for each input row, in the user's units and labels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from hparam.base.errors import HparamError
from hparam.base.messages import tracked
from hparam.exporting.served import ServedModel
from hparam.exporting.signature import SIGNATURE, OutputTensor, Signature
from hparam.inference.input_check import InputCheck
from hparam.inference.inputs import ID, Source, read_inputs
from hparam.schema.kinds import KINDS
from hparam.schema.schema import ColumnFormat, Rows, in_pieces, n_rows_in
from hparam.schema.statistics import Statistics
from hparam.settings.sources import ReadSettings


@dataclass(frozen=True, slots=True)
class Predicted:
    """The predictions for some consecutive rows."""

    signature: Signature
    outputs: Rows
    """The model's output for each head."""
    ids: dict[str, pa.Array]

    def as_frame(self) -> pd.DataFrame:
        parts: list[Any] = [
            pd.Series(x, dtype=pd.ArrowDtype(x.type), name=name) for name, x in self.ids.items()
        ]
        for tensor in self.signature.outputs:
            written = self.signature.dialect.columns.get(tensor.head, ColumnFormat())
            parts += _columns(tensor, self.outputs[tensor.head], is_text=written.is_text)
        return pd.DataFrame(pd.concat(parts, axis=1))


def predict_pieces(
    model: Path,
    statistics: Statistics | None,
    given: Sequence[Source],
    settings: ReadSettings,
    id_name: str | None = None,
) -> Iterator[Predicted]:
    """Yield the predictions in pieces, so that any number of rows fits in memory."""
    signature = Signature.load(model / SIGNATURE)
    if id_name in [tensor.head for tensor in signature.outputs]:
        raise HparamError(f"--id is {id_name!r}, which is the name of a target. Choose another.")
    check = InputCheck(signature.inputs, statistics)
    blocks = read_inputs(given, signature, settings, id_name, check)

    # The model is slow to load, so it is loaded only after the input has been checked.
    served = ServedModel(model)
    is_empty = True
    for rows in tracked(in_pieces(blocks, served.block_rows), "Predicting", n_rows_in):
        inputs = {tensor.name: rows[tensor.name] for tensor in signature.inputs}
        check.check_ranges(inputs)
        ids = {
            name.removeprefix(ID): pa.array(x) for name, x in rows.items() if name.startswith(ID)
        }
        yield Predicted(signature, served(inputs), ids)
        is_empty = False

    if is_empty:
        place = given[0] if isinstance(given[0], Path) else "The input"
        raise HparamError(f"{place} has no rows to predict for. Check it.")
    check.warn()


def _columns(
    tensor: OutputTensor, outputs: NDArray[Any], *, is_text: bool
) -> Iterator["pd.Series[Any] | pd.DataFrame"]:
    """Yield `y`, or `y[i]` for each element; after a label come its classes, as `y:class`."""
    outputs = KINDS[tensor.kind].class_probabilities(outputs)
    elements = list(np.ndindex(outputs.shape[1 : -1 if tensor.classes else None]))
    names = [tensor.head + "".join(f"[{i}]" for i in element) for element in elements]
    if tensor.classes is None:
        yield pd.DataFrame(outputs.reshape(len(outputs), -1), columns=names)
        return

    labels = pd.array(tensor.classes) if is_text else _typed(tensor.classes)
    for name, element in zip(names, elements, strict=True):
        values = outputs[:, *element]
        # An element that its mask rules out has no most likely class.
        yield pd.Series(labels[values.argmax(axis=-1)], name=name).where(values.max(axis=-1) > 0)
        yield pd.DataFrame(values, columns=[f"{name}:{label}" for label in tensor.classes])


def _typed(classes: list[str]) -> ExtensionArray:
    """Convert labels to numbers or booleans if possible, so that they equal the user's own."""
    readers: list[Callable[[str], Any]] = [int, float, lambda text: text == "True"]
    typed: ExtensionArray = pd.array(classes)
    for read in readers:
        with suppress(ValueError, OverflowError):
            values = [read(label) for label in classes]
            if [str(value) for value in values] == classes and pd.array(values).dtype.kind != "O":
                typed = pd.array(values)
    return typed
