"""Batch predictions as tables: one row out for each row in, in the user's units and labels."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from hparam.core.data_settings import ReadSettings
from hparam.core.errors import HparamError
from hparam.core.progress import tracked
from hparam.core.schema import Rows, n_rows_in
from hparam.serving.served import ServedModel
from hparam.serving.signature import SIGNATURE, OutputTensor, Signature
from hparam.serving.sources import Source, read_inputs


@dataclass(frozen=True, slots=True)
class Predicted:
    """Some consecutive rows' predictions."""

    tensors: list[OutputTensor]
    outputs: Rows
    """By head."""
    ids: dict[str, pa.Array]

    def __len__(self) -> int:
        return n_rows_in(self.outputs)

    def as_frame(self) -> pd.DataFrame:
        ids = [pd.Series(x, dtype=pd.ArrowDtype(x.type), name=n) for n, x in self.ids.items()]
        columns = [c for each in self.tensors for c in _columns(each, self.outputs[each.head])]
        return pd.concat([*ids, *columns], axis=1)


def predict_pieces(
    model: Path, source: Source, settings: ReadSettings, id_name: str | None = None
) -> Iterator[Predicted]:
    """Yield the predictions in pieces, so that any number of rows fits in memory."""
    signature = Signature.load(model / SIGNATURE)
    if id_name in [tensor.head for tensor in signature.outputs]:
        raise HparamError(f"--id is {id_name!r}, which the predictions are called. Choose another.")
    pieces = read_inputs(source, signature, settings, id_name)

    # Only now is the model loaded, so that a wrong input is refused without the wait.
    served, is_empty = ServedModel(model), True
    for inputs, ids in tracked(pieces, "Predicting", lambda piece: n_rows_in(piece.inputs)):
        yield Predicted(signature.outputs, served(inputs), {id_name: ids} if id_name else {})
        is_empty = False

    if is_empty:
        place = source if isinstance(source, Path) else "The input"
        raise HparamError(f"{place} has no rows to predict for. Check it.")


def _columns(tensor: OutputTensor, outputs: NDArray[Any]) -> Iterator["pd.Series[Any]"]:
    """Yield `y`, or `y[i]` for each element; after a label come its classes, as `y:class`."""
    if tensor.kind == "binary":
        outputs = np.stack([1 - outputs, outputs], axis=-1)

    for element in np.ndindex(outputs.shape[1 : -1 if tensor.classes else None]):
        name = tensor.head + "".join(f"[{i}]" for i in element)
        values = outputs[:, *element]
        if tensor.classes is None:
            yield pd.Series(values, name=name)
            continue

        # An element that its mask rules out has no likeliest class.
        labels = pd.Series(_typed(tensor.classes)[values.argmax(axis=-1)], name=name)
        yield labels.where(values.max(axis=-1) > 0)
        for i, label in enumerate(tensor.classes):
            yield pd.Series(values[:, i], name=f"{name}:{label}")


def _typed(classes: list[str]) -> ExtensionArray:
    """Give labels back as the numbers or booleans that they spell, so that they compare equal."""
    readers: list[Callable[[str], Any]] = [int, float, lambda text: text == "True"]
    typed: ExtensionArray = pd.array(classes)
    for read in readers:
        with suppress(ValueError):
            values = [read(label) for label in classes]
            if [str(value) for value in values] == classes:
                typed = pd.array(values)
    return typed
