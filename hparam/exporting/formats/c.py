"""C99 for one row at a time, written from the model's ONNX graph. Loading it compiles it."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.exporting.c.compiler import load_library
from hparam.exporting.c.sources import Field, fields_of, sources
from hparam.exporting.card import Bundle, synthetic_request
from hparam.exporting.formats import Repeat, Runtime
from hparam.exporting.formats.onnx import converted
from hparam.exporting.signature import SIGNATURE, Signature
from hparam.schema.schema import Rows, n_rows_in


def write(bundle: Bundle, file: Path) -> None:
    card = bundle.card
    model, example = converted(bundle, file), synthetic_request(card)
    for name, text in sources(model, card.signature, example, card.settings.export.prefix).items():
        file.with_name(name).write_text(text)


def load(file: Path) -> Runtime:
    signature = Signature.load(file.with_name(SIGNATURE))
    input_fields, output_fields = fields_of(signature.inputs), fields_of(signature.outputs)
    headers = [x for x in file.parent.iterdir() if x.suffix == ".h" and x.stem.isidentifier()]
    if len(headers) != 1:
        raise ValueError(f"it has {len(headers)} headers, in place of one")
    predict = load_library(headers[0]).hparam_rows
    predict.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_int]

    def structs_for(inputs: Rows) -> tuple[_Structs, _Structs]:
        given, results = (_Structs(x, n_rows_in(inputs)) for x in (input_fields, output_fields))
        given.fill(inputs)
        return given, results

    def run(inputs: Rows) -> Rows:
        given, results = structs_for(inputs)
        predict(given.address, results.address, len(given.array), 1)
        return {field.tensor: results.array[field.tensor] for field in output_fields}

    def repeater(inputs: Rows) -> Repeat:
        given, results = structs_for(inputs)
        return lambda n_times: predict(given.address, results.address, len(given.array), n_times)

    return Runtime(run, repeater)


class _Structs:
    """An array of structs as C lays it out, with the strings that it points to."""

    def __init__(self, fields: Sequence[Field], n_rows: int) -> None:
        members = [(x.tensor, np.uintp if x.dtype == object else x.dtype, x.shape) for x in fields]
        self.array = np.zeros(n_rows, np.dtype(members, align=True))
        self.address = self.array.ctypes.data
        self._strings: list[NDArray[Any]] = []

    def fill(self, rows: Rows) -> None:
        for name, values in rows.items():
            self.array[name] = self._pointers(values) if values.dtype == object else values

    def _pointers(self, texts: NDArray[Any]) -> NDArray[Any]:
        encoded = np.array([text.encode() for text in texts.flat], bytes)
        ended = encoded.astype(f"S{encoded.itemsize + 1}")
        self._strings.append(ended)
        return ended.ctypes.data + ended.itemsize * np.arange(texts.size).reshape(texts.shape)
