"""Turns the values of a request into tensors, as `predict` would."""

from collections.abc import Sequence
from contextlib import suppress
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.exporting.served import category_names
from hparam.exporting.signature import InputTensor, Signature
from hparam.inference.input_check import InputCheck
from hparam.inference.inputs import table_request
from hparam.ingest.arrays.values import as_numbers
from hparam.ingest.rows import read_rows
from hparam.ingest.tables import parsing
from hparam.ingest.tables.cells import Vocabulary, numbers_among
from hparam.schema.schema import Rows
from hparam.settings.sources import ReadSettings

Cell = str | float | None

_LARGEST_NUMBER = float(np.finfo(np.float32).max)
_DAY_SECONDS = 86_400
_MAX_SECONDS = 1e10  # The year 2286.


class SentValues:
    """Hands the values that clients send to the readers that `predict` and `evaluate` use."""

    def __init__(self, signature: Signature, typical: Rows) -> None:
        """`typical` has the training medians by tensor, or is empty if they are not known."""
        self._dialect = signature.dialect
        self._settings = ReadSettings().as_trained(signature)
        missing = self._settings.missing_texts
        self._missing_numbers = set(numbers_among(missing))
        in_percent = {name for name, own in signature.dialect.columns.items() if own.unit == "%"}
        self._large_percentages = {
            tensor.name
            for tensor in signature.inputs
            if tensor.column in in_percent and np.abs(typical.get(tensor.name, 0)).max() > 1
        }
        """Where 0.21 is more likely to mean 21% than 0.21%, and so must be given with its sign."""
        self._vocabularies = {
            tensor.name: (Vocabulary(tensor.categories, missing), category_names(tensor.categories))
            for tensor in signature.inputs
            if tensor.categories
        }

    def array(self, tensor: InputTensor, numbers: NDArray[Any]) -> NDArray[Any]:
        """Return an array's numbers, with NaN for those that marked a missing value in training."""
        if self._missing_numbers and tensor.row_shape is not None:  # Sparse lists have none.
            return as_numbers(numbers, self._missing_numbers)
        return numbers

    def column(self, tensor: InputTensor, cells: Sequence[Cell]) -> NDArray[Any]:
        """Return the tensor's value for each cell. Raise HparamError for one that has none.

        Opening a table takes milliseconds, so two usual cases do without: text goes straight to
        the vocabulary of its categories, and numbers may already be what the signature asks for.
        """
        kinds = set(map(type, cells)) - {NoneType}
        if tensor.categories and kinds <= {str}:
            vocabulary, names = self._vocabularies[tensor.name]
            return names[[vocabulary.position(str(cell or "")) + 1 for cell in cells]]

        if not tensor.categories and str not in kinds and self._missing_numbers.isdisjoint(cells):
            with suppress(OverflowError):
                numbers = np.array(cells, np.float64)
                if self._need_no_reading(numbers, tensor):
                    return numbers.astype(tensor.dtype)
        return self._read_as_table(tensor, cells)

    def _need_no_reading(self, numbers: NDArray[np.float64], tensor: InputTensor) -> bool:
        """Return whether numbers are valid as they are, with NaN for a missing one."""
        match tensor.reading:
            case "number":
                largest = np.fmax.reduce(np.abs(numbers), initial=0)
                may_be_shares = tensor.name in self._large_percentages and 0 < largest <= 1
                return bool(largest <= _LARGEST_NUMBER and not may_be_shares)
            case "boolean":  # An export's own example has the median, which may be a half.
                return not ((numbers < 0) | (numbers > 1)).any()
            case "date":
                return _are_seconds(numbers[~np.isnan(numbers)])

    def _read_as_table(self, tensor: InputTensor, cells: Sequence[Cell]) -> NDArray[Any]:
        table = pd.DataFrame({tensor.column: np.array(cells, dtype=object)}, dtype=object)
        request = table_request([tensor], [], [], InputCheck([tensor], None))
        try:
            blocks = read_rows([table], request, self._settings, self._dialect).blocks
            return np.concatenate([rows[tensor.name] for rows in blocks])
        except HparamError as error:
            raise HparamError(str(error).replace("The DataFrame", "The request", 1)) from None


def _are_seconds(numbers: NDArray[np.float64]) -> bool:
    """Return whether dates are in seconds, and not milliseconds, spreadsheet days or the like."""
    if (np.abs(numbers) >= _MAX_SECONDS).any():
        return False
    are_midnights = not (numbers % _DAY_SECONDS).any()  # In 1970, they are as small as 20240131.
    return are_midnights or parsing.detect_date_numbers(numbers) in (None, "s")
