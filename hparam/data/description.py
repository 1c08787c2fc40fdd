"""How a data set is understood, as plain values for `inspect` and `prepare` to print."""

from typing import Any

import numpy as np

from hparam.data.dataset import Dataset
from hparam.data.inspection import Inspection, inspect_dataset
from hparam.data.profiles import InputSummary
from hparam.schema.schema import Array, Head
from hparam.scoring.objective import Objective


def describe(dataset: Dataset) -> dict[str, Any]:
    """Check every value, then describe the data. Ranges and counts are the training split's."""
    schema, found = dataset.schema, inspect_dataset(dataset)
    objective = Objective.choose(schema.heads, None)
    return {
        "manifest": dataset.source,
        "splits": {name: split.n_rows for name, split in dataset.splits.items()},
        "inputs": [
            part
            for name in schema.inputs
            for part in _describe_input(name, schema.arrays[name], found.inputs.get(name))
        ],
        "heads": [_describe_head(name, head, found) for name, head in schema.heads.items()],
        "row_weights": schema.row_weights,
        "objective": objective.name,
        "warnings": found.warnings,
    }


def _describe_input(name: str, array: Array, summary: InputSummary | None) -> list[dict[str, Any]]:
    """Describe an array as a whole, or a table's array column by column."""
    if array.sparse:
        ids = [0, array.sparse.n_ids - 1]
        return [{"name": name, "kind": "sparse", "shape": list(array.shape), "range": ids}]
    if summary is None:
        return [
            {"name": column, "kind": "category", "shape": [], "categories": categories}
            for column, categories in zip(array.columns or [], array.categories or [], strict=True)
        ]

    def numbers(name: str, shape: list[int], part: slice) -> dict[str, Any]:
        low, high = np.fmin.reduce(summary.low[part]), np.fmax.reduce(summary.high[part])
        return {
            "name": name,
            "kind": "number",
            "shape": shape,
            "body": summary.layout.body,
            "dtype": np.dtype(array.dtype).name,
            "range": None if np.isnan(low) else [float(low), float(high)],
            "missing": int(summary.n_missing[part].sum()),
        }

    if array.columns is None:
        return [numbers(name, list(array.shape), slice(None))]
    return [
        numbers(column, [], slice(i, i + 1)) | {"kind": array.readings.get(column, "number")}
        for column, i in array.source_columns.items()
    ]


def _describe_head(name: str, head: Head, found: Inspection) -> dict[str, Any]:
    summary = found.targets[name]
    return {
        "name": name,
        "kind": head.kind,
        "shape": list(head.output_shape),
        "classes": head.classes,
        "class_shares": found.statistics.class_shares(name, head),
        "range": [float(summary.low), float(summary.high)],
        "mask": str(head.mask) if head.mask else None,
        "transform": head.transform,
        "weight": head.weight,
        "scale": head.scale,
    }
