"""Reads and writes the JSON of TensorFlow Serving's REST API."""

import base64
import json
import math
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from starlette.exceptions import HTTPException

from hparam.base.errors import HparamError, listing, suggestion
from hparam.exporting.signature import (
    SIGNATURE_NAME,
    InputTensor,
    Signature,
    TensorSpec,
    values_per_row,
)
from hparam.schema.schema import Rows, n_rows_in
from hparam.serving.values import Cell, SentValues

MAX_ANSWER_VALUES = 2**20

_LONGEST_NAME = 80
_TYPES = {"float32": "DT_FLOAT", "float64": "DT_DOUBLE", "int64": "DT_INT64", "string": "DT_STRING"}


def read_request(body: bytes, signature: Signature, reader: SentValues) -> tuple[Rows, bool]:
    """Return the values by input tensor, and whether they came row by row, as `instances`."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HparamError(
            f"The body is not JSON: {error}. See the export's request.json."
        ) from None
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise HparamError('The body must be an object with either "instances" or "inputs".')
    if request.get("signature_name", "") not in ("", SIGNATURE_NAME):
        raise HparamError(f'The only signature_name is "{SIGNATURE_NAME}". Give that, or none.')

    names = [tensor.name for tensor in signature.inputs]
    is_by_row = "instances" in request
    if is_by_row:
        _require_small_answer(request["instances"], signature)
        sent = _columns_of(request["instances"], names)
    else:
        sent = _by_name(request["inputs"], names, '"inputs"', allows_others=True)
        _require_small_answer(sent[names[0]], signature)

    inputs = {x.name: _as_array(sent[x.name], x, reader) for x in signature.inputs}
    _require_same_rows(inputs, signature)
    return inputs, is_by_row


def _require_small_answer(rows: Any, signature: Signature) -> None:
    """Refuse more rows than one answer may hold. Two bytes can ask for thousands of numbers."""
    max_rows = max(MAX_ANSWER_VALUES // values_per_row(signature.outputs), 1)
    if isinstance(rows, list) and len(rows) > max_rows:
        raise HTTPException(
            413,
            f"The answer for {len(rows):,} rows would have over {MAX_ANSWER_VALUES:,} numbers. "
            f"Send at most {max_rows:,} rows at a time.",
        )


def _columns_of(instances: Any, names: list[str]) -> dict[str, Any]:
    if not (isinstance(instances, list) and instances):
        raise HparamError('"instances" must be a list with at least one row.')
    columns: dict[str, list[Any]] = {name: [] for name in names}
    for i, instance in enumerate(instances):
        row = _by_name(instance, names, f"instances[{i}]", allows_others=False)
        for name, column in columns.items():
            column.append(row[name])
    return columns


def _by_name(given: Any, names: list[str], place: str, *, allows_others: bool) -> dict[str, Any]:
    """Return an object that has all the model's inputs. Its only input need not be named."""
    if not isinstance(given, dict) or _is_base64(given):
        if len(names) > 1:
            raise HparamError(f"{place} must be an object with the inputs {listing(names)}.")
        return {names[0]: given}

    absent = [name for name in names if name not in given]
    others = given.keys() - names
    if others and (absent or not allows_others):
        other = min(others)[:_LONGEST_NAME]
        lacks = f"lacks the input {absent[0]!r}, and " if absent else ""
        cure = suggestion(other, names)
        raise HparamError(f"{place} {lacks}has {other!r}, which is not an input. {cure}")
    if absent:
        raise HparamError(
            f'{place} lacks the input {absent[0]!r}. For a missing value, send NaN, or "" for text.'
        )
    return given


def _as_array(given: Any, tensor: InputTensor, reader: SentValues) -> NDArray[Any]:
    shape = ["rows", *(size or "any" for size in tensor.shape[1:])]
    values = np.array(given, dtype=object)  # A ragged list gets too few axes, or holds lists.
    sizes = zip(tensor.shape, values.shape, strict=False)
    has_shape = values.ndim == len(shape) and all(want in (None, size) for want, size in sizes)
    if not (has_shape and values.size):
        raise HparamError(
            f"The input {tensor.name!r} has the shape {list(values.shape)}, but it must have "
            f"[{listing(shape)}], with at least one row."
        )

    read: Callable[[Any], Cell]
    if tensor.column is not None:
        read, dtype, wanted = _cell, "object", "numbers or strings"
    elif tensor.dtype == "int64":
        read, dtype, wanted = _id, tensor.dtype, "whole numbers"
    else:
        read, dtype, wanted = _number, tensor.dtype, "finite numbers"
    try:
        with np.errstate(over="raise"):
            flat = np.array([read(value) for value in values.ravel()], dtype)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise HparamError(f"The input {tensor.name!r} takes {wanted}: {error!s:.200}.") from None

    if tensor.column is None:
        return reader.array(tensor, flat).reshape(values.shape)
    return reader.column(tensor, flat.tolist()).reshape(values.shape)


def _number(value: Any) -> float:
    if value is None:
        return math.nan
    if not isinstance(value, int | float) or math.isinf(value):
        raise ValueError(f"it has {reprlib.repr(value)}")
    return value


def _id(value: Any) -> int:
    if type(value) is not int:
        raise ValueError(f"it has {reprlib.repr(value)}")
    return value


def _cell(value: Any) -> Cell:
    if isinstance(value, str):
        return value.encode().decode()  # JSON can spell half of a character, which fails here.
    if isinstance(value, int | float | None):
        return value
    if _is_base64(value):
        return base64.b64decode(value["b64"], validate=True).decode()
    raise ValueError(f"it has {reprlib.repr(value)}")


def _is_base64(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"b64"}


def _require_same_rows(inputs: Rows, signature: Signature) -> None:
    first, n_rows = next(iter(inputs)), n_rows_in(inputs)
    for name, values in inputs.items():
        if len(values) != n_rows:
            raise HparamError(
                f"The input {name!r} has {len(values):,} rows, but {first!r} has {n_rows:,}."
            )
    by_array = {tensor.array: tensor.name for tensor in signature.inputs}
    for pair in signature.sparse_pairs.items():
        ids, entries = (by_array[array] for array in pair)
        if inputs[ids].shape != inputs[entries].shape:
            raise HparamError(f"The input {entries!r} must have one value for each of {ids!r}.")


def response(outputs: Rows, signature: Signature, *, is_by_row: bool) -> dict[str, Any]:
    """Answer in the form of the request. A model's only output is not named."""
    columns = {tensor.name: outputs[tensor.head].tolist() for tensor in signature.outputs}
    key = "predictions" if is_by_row else "outputs"
    if len(columns) == 1:
        return {key: next(iter(columns.values()))}
    if is_by_row:
        rows = zip(*columns.values(), strict=True)
        return {key: [dict(zip(columns, row, strict=True)) for row in rows]}
    return {key: columns}


def status(version: str) -> dict[str, Any]:
    healthy = {"error_code": "OK", "error_message": ""}
    return {"model_version_status": [{"version": version, "state": "AVAILABLE", "status": healthy}]}


def metadata(signature: Signature, name: str, version: str) -> dict[str, Any]:
    definition = {
        "inputs": {tensor.name: _described(tensor) for tensor in signature.inputs},
        "outputs": {tensor.name: _described(tensor) for tensor in signature.outputs},
        "method_name": "tensorflow/serving/predict",
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": version},
        "metadata": {"signature_def": {"signature_def": {SIGNATURE_NAME: definition}}},
    }


def _described(tensor: TensorSpec) -> dict[str, Any]:
    axes = [{"size": str(size or -1), "name": ""} for size in tensor.shape]
    shape = {"dim": axes, "unknown_rank": False}
    return {"dtype": _TYPES[tensor.dtype], "tensor_shape": shape, "name": f"{tensor.name}:0"}
