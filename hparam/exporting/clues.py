"""Finds in a request what may tell how hard each row is, so that its interval can follow that."""

import zlib
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hparam.exporting.served import request_for
from hparam.exporting.signature import Signature
from hparam.schema.schema import Rows, Schema, n_rows_in
from hparam.scoring.difficulty import Clues

_MAX_FLAT_VALUES = 256
_MAX_VALUES = 2**21


def clues_in(request: Rows, signature: Signature) -> Clues:
    """Return each column or number of flat rows. Of larger rows, return the mean and the spread."""
    clues = {}
    for tensor in signature.inputs:
        name, values = tensor.name, request[tensor.name].reshape(n_rows_in(request), -1)
        is_flat = len(tensor.shape) <= 2 and not signature.windows
        if tensor.categories:  # Of a window, the last step's.
            clues[name] = _hashed(values[:, -1])
        elif tensor.row_shape is None or (tensor.reading == "date" and signature.windows):
            continue  # Later windows lie outside the dates that factors were fitted to.
        elif is_flat and values.shape[1] <= _MAX_FLAT_VALUES:
            clues |= {f"{name}[{i}]": column for i, column in enumerate(values.T)}
        else:
            known = np.ma.masked_invalid(values)
            clues[f"mean of {name}"] = known.mean(axis=1, dtype=np.float64).filled(np.nan)
            clues[f"spread of {name}"] = known.std(axis=1, dtype=np.float64).filled(np.nan)
    return clues


def stored_clues(rows: Rows, schema: Schema) -> Clues:
    """Return the clues of stored rows, if any head has intervals. Wide rows get only the first."""
    if all(head.rules.has_classes for head in schema.heads.values()):
        return {}
    signature = Signature.of(schema)
    clues = clues_in(request_for(signature, rows, schema), signature)
    return dict(list(clues.items())[: _MAX_VALUES // n_rows_in(rows)])


def _hashed(names: NDArray[Any]) -> NDArray[np.uint32]:
    """Number categories in a way that does not depend on which of them a model knows."""
    codes, distinct = pd.factorize(names)
    return np.array([zlib.crc32(name.encode()) for name in distinct], np.uint32)[codes]
