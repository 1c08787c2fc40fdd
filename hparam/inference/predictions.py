"""Predicts one row for each input row, in the user's units and labels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from hparam.base.errors import HparamError, option
from hparam.base.messages import tracked
from hparam.exporting.clues import clues_in
from hparam.exporting.locate import FoundModel
from hparam.exporting.signature import OutputTensor, Signature
from hparam.inference.input_check import InputCheck
from hparam.inference.inputs import Source, read_inputs
from hparam.inference.sliding import ID
from hparam.schema.kinds import KINDS
from hparam.schema.schema import ColumnFormat, Rows, in_pieces, n_rows_in
from hparam.settings.sources import ReadSettings


@dataclass(frozen=True, slots=True)
class Predicted:
    """The predictions for some consecutive rows."""

    signature: Signature
    outputs: Rows
    """The model's output for each head."""
    ids: dict[str, pa.Array]
    bounds: dict[str, Rows]
    """If an interval was asked for: `low` and `high`, by head."""

    def by_step(self) -> Self:
        """Return a forecast with a row for each step ahead. Its ids must have those already."""

        def flat(arrays: Rows) -> Rows:
            return {head: x.reshape(-1, *x.shape[2:]) for head, x in arrays.items()}

        bounds = {head: flat(sides) for head, sides in self.bounds.items()}
        return replace(self, outputs=flat(self.outputs), bounds=bounds)

    def as_frame(self) -> pd.DataFrame:
        parts: list[Any] = [
            pd.Series(x, dtype=pd.ArrowDtype(x.type), name=name) for name, x in self.ids.items()
        ]
        for tensor in self.signature.outputs:
            head, outputs = tensor.head, self.outputs[tensor.head]
            if tensor.classes:
                written = self.signature.dialect.columns.get(head, ColumnFormat())
                parts += _class_columns(tensor, outputs, is_text=written.is_text)
            else:
                parts.append(_number_columns(head, outputs, self.bounds.get(head, {})))
        return pd.DataFrame(pd.concat(parts, axis=1))


@dataclass(frozen=True, kw_only=True, slots=True)
class Wanted:
    """What the user asks for, beside the predictions."""

    id_names: Sequence[str] = ()
    interval: float | None = None
    ahead: bool = False


def predict_pieces(
    model: FoundModel, given: Sequence[Source], settings: ReadSettings, wanted: Wanted
) -> Iterator[Predicted]:
    """Yield the predictions in pieces, so that any number of rows fits in memory."""
    signature, id_names, interval = model.signature, wanted.id_names, wanted.interval
    if heads := [tensor.head for tensor in signature.outputs if tensor.head in id_names]:
        raise HparamError(
            f"{option('id')} is {heads[0]!r}, which is the name of a target. Choose another."
        )
    if interval is not None:
        _require_interval(model, interval)
    check = InputCheck(signature.inputs, model.statistics)
    ahead_of = _past_targets(model) if wanted.ahead else []
    blocks = read_inputs(given, signature, settings, id_names, check, ahead_of)

    # The model is slow to load, so it is loaded only after the input has been checked.
    is_empty = True
    for rows in tracked(in_pieces(blocks, model.served.block_rows), "Predicting", n_rows_in):
        inputs = {tensor.name: rows[tensor.name] for tensor in signature.inputs}
        check.check_ranges(inputs)
        ids = {n.removeprefix(ID): x for n, x in rows.items() if n.startswith(ID)}
        ids = {name: pa.array(x.ravel() if wanted.ahead else x) for name, x in ids.items()}
        outputs = model.served(inputs)
        piece = Predicted(signature, outputs, ids, _bounds(model, inputs, outputs, interval))
        yield piece.by_step() if wanted.ahead else piece
        is_empty = False

    if is_empty:
        place = given[0] if isinstance(given[0], Path) else "The input"
        raise HparamError(f"{place} has no rows to predict for. Check it.")
    check.warn()


def _past_targets(model: FoundModel) -> list[str]:
    """Return the input tensors that hold the past of a forecast's targets."""
    signature = model.signature
    heads = {tensor.head for tensor in signature.outputs}
    names = [x.name for x in signature.inputs if (x.column or x.array) in heads]
    if not (names and signature.windows and signature.windows.horizon):
        raise HparamError(
            f"{option('ahead', True)} is for a model that forecasts a target from its past, which "
            f"{model.folder} does not. Leave it out."
        )
    return names


def _require_interval(model: FoundModel, level: float) -> None:
    name = option("interval")
    if all(tensor.classes for tensor in model.signature.outputs):
        raise HparamError(f"{name} is for numbers, but {model.folder} predicts only classes.")
    if not 0.5 <= level < 1:
        raise HparamError(f"{name} is {level:g}. Give a share from 0.5 to below 1, like 0.9.")

    if not model.card.residuals:
        raise HparamError(
            f"{model.folder} stores no held-out residuals, so it has no intervals. Export it "
            "again, or train it with a validation split."
        )
    highest = min(max(x.levels, default=0) for x in model.card.residuals.values())
    if level > highest:
        raise HparamError(
            f"{name} is {level:g}, but the held-out rows of {model.folder} can vouch for at "
            f"most {highest:g}. Ask for less, or search with more validation rows."
        )


def _bounds(model: FoundModel, inputs: Rows, outputs: Rows, level: float | None) -> dict[str, Rows]:
    if level is None:
        return {}
    heads, residuals = model.card.data_schema.heads, model.card.residuals
    clues = clues_in(inputs, model.signature)
    return {
        name: x.bounds(heads[name], outputs[name], clues, level) for name, x in residuals.items()
    }


def _element_names(head: str, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """Map `y`, or `y[i]` for each element, to its index."""
    return {head + "".join(f"[{i}]" for i in element): element for element in np.ndindex(shape)}


def _number_columns(head: str, outputs: NDArray[Any], bounds: Rows) -> pd.DataFrame:
    """Return each element's number, followed by its `y:low` and `y:high` if there are bounds."""
    endings = ["", *(f":{side}" for side in bounds)]
    names = [name + x for name in _element_names(head, outputs.shape[1:]) for x in endings]
    values = np.stack([outputs, *bounds.values()], axis=-1)
    return pd.DataFrame(values.reshape(len(outputs), -1), columns=names)


def _class_columns(
    tensor: OutputTensor, outputs: NDArray[Any], *, is_text: bool
) -> Iterator["pd.Series[Any] | pd.DataFrame"]:
    """Yield each element's label, followed by the probabilities of its classes, as `y:class`."""
    classes = tensor.classes or []
    outputs = KINDS[tensor.kind].class_probabilities(outputs)
    labels = pd.array(classes) if is_text else _typed(classes)
    for name, element in _element_names(tensor.head, outputs.shape[1:-1]).items():
        values = np.moveaxis(outputs, 0, -2)[element]
        predicted = values.argmax(axis=-1)
        if tensor.threshold is not None:  # In float64, as when the threshold was chosen.
            predicted = (values[:, 1].astype(np.float64) > tensor.threshold).astype(np.intp)
        # An element that its mask rules out has no class.
        yield pd.Series(labels[predicted], name=name).where(values.max(axis=-1) > 0)
        yield pd.DataFrame(values, columns=[f"{name}:{label}" for label in classes])


def _typed(classes: list[str]) -> ExtensionArray:
    """Convert labels to numbers or booleans if possible, so that they equal the user's own."""
    readers: list[Callable[[str], Any]] = [int, float, lambda text: text == "True"]
    for read in readers:
        with suppress(ValueError, OverflowError):
            values = [read(label) for label in classes]
            typed: ExtensionArray = pd.array(values)
            if list(map(str, values)) == classes and typed.dtype.kind != "O":
                return typed
    return pd.array(classes)
