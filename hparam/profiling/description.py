"""What `hparam inspect` tells of a data set. The fields are the keys of its JSON."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from hparam.base.records import Record, Shape
from hparam.data.dataset import Dataset
from hparam.profiling.inspection import Inspection, inspect_dataset
from hparam.schema.schema import Array, Head, Reading, Windows
from hparam.scoring.objective import Objective
from hparam.space.bodies import BODIES, USUAL_TRUNK


class SparseInput(Record):
    name: str
    kind: Literal["sparse"] = "sparse"
    shape: Shape
    range: list[int]


class CategoryInput(Record):
    name: str
    kind: Literal["category"] = "category"
    shape: Shape
    categories: list[str]


class NumberInput(Record):
    name: str
    kind: Reading
    shape: Shape
    body: str
    other_bodies: list[str]
    dtype: str
    range: list[float] | None
    missing: int

    @property
    def unusual_bodies(self) -> list[str]:
        """All the bodies that may read it, or none if that is only the usual trunk."""
        names = [self.body, *self.other_bodies]
        return [] if names == [BODIES[USUAL_TRUNK].name] else names


Input = SparseInput | CategoryInput | NumberInput


class HeadDescription(Record):
    name: str
    kind: str
    shape: Shape
    classes: list[str] | None
    class_shares: list[float] | None
    range: list[float]
    mask: str | None
    transform: str | None
    weight: float
    scale: float


class Description(Record):
    """Ranges and shares are the training split's."""

    data: str
    """The data as the user named it, once the caller has put that in."""
    manifest: str
    splits: dict[str, int]
    inputs: list[Input]
    heads: list[HeadDescription]
    row_weights: str | None
    windows: Windows | None
    objective: str
    warnings: list[str]


def describe(dataset: Dataset) -> Description:
    """Check every value, and describe the data set."""
    schema, found = dataset.schema, inspect_dataset(dataset)
    return Description(
        data=dataset.source,
        manifest=dataset.source,
        splits={name: split.n_rows for name, split in dataset.splits.items()},
        inputs=[x for name in schema.inputs for x in _parts(name, schema.arrays[name], found)],
        heads=[_head(name, head, found) for name, head in schema.heads.items()],
        row_weights=schema.row_weights,
        windows=schema.windows,
        objective=Objective.choose(schema.heads, None).name,
        warnings=found.warnings,
    )


def _parts(name: str, array: Array, found: Inspection) -> Iterator[Input]:
    """Describe an array as a whole, or a table's array column by column."""
    if array.sparse:
        yield SparseInput(name=name, shape=array.shape, range=[0, array.sparse.n_ids - 1])
        return
    if array.categories:
        for column, categories in zip(array.columns or [], array.categories, strict=True):
            yield CategoryInput(name=column, shape=array.shape[:-1], categories=categories)
        return

    summary = found.summaries.inputs[name]
    body, *other_bodies = (BODIES[key].name for key in found.statistics.bodies[name])

    def numbers(name: str, shape: Shape, channels: slice) -> NumberInput:
        low, high = np.fmin.reduce(summary.low[channels]), np.fmax.reduce(summary.high[channels])
        return NumberInput(
            name=name,
            kind=array.readings.get(name, "number"),
            shape=shape,
            body=body,
            other_bodies=other_bodies,
            dtype=np.dtype(array.dtype).name,
            range=None if np.isnan(low) else [float(low), float(high)],
            missing=int(summary.n_missing[channels].sum()),
        )

    if array.columns is None:
        yield numbers(name, array.shape, slice(None))
    for column, place in array.source_columns.items():
        yield numbers(column, array.shape[:-1], slice(place, place + 1))


def _head(name: str, head: Head, found: Inspection) -> HeadDescription:
    summary = found.summaries.targets["training"][name]
    return HeadDescription(
        name=name,
        kind=head.kind,
        shape=head.output_shape,
        classes=head.classes,
        class_shares=found.statistics.class_shares(name, head),
        range=[float(summary.low), float(summary.high)],
        mask=str(head.mask) if head.mask else None,
        transform=head.transform,
        weight=head.weight,
        scale=head.scale,
    )
