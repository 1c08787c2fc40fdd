"""Turns a manifest and the arrays that it names into a schema, checking that the shapes agree."""

import re

import numpy as np

from hparam.base.errors import HparamError, listing
from hparam.data.manifest import HeadEntry, Manifest, check_row_size
from hparam.data.precision import with_precision
from hparam.data.split import Split
from hparam.schema.kinds import KINDS
from hparam.schema.layout import choose_layouts
from hparam.schema.schema import DATE_PARTS, Array, Head, Mask, Schema, Unit


def resolve_schema(manifest: Manifest, training: Split, source: str) -> Schema:
    arrays = {
        name: Array(
            file_name=training.files[name].name,
            dtype=training.arrays[name].dtype.str,
            shape=training.arrays[name].shape[1:],
            **entry.model_dump(exclude={"file", "dtype", "shape"}),
        )
        for name, entry in manifest.without_units().arrays.items()
    }
    for name, array in arrays.items():
        if array.columns and not (array.shape or manifest.windows):
            raise HparamError(
                f"{source}: arrays.{name} names a column, but its rows have no axis. "
                "Give it the shape [1]."
            )
        _check_columns(array, f"{source}: arrays.{name}")
        is_list = np.dtype(array.dtype).kind in "iu" and len(array.shape) == 1
        if array.sparse and not (is_list and array.shape == arrays[array.sparse.values].shape):
            raise HparamError(
                f"{source}: the sparse ids {name!r} must be integers, in flat rows as long "
                f"as those of {array.sparse.values!r}. Pad both with zeros."
            )

    for key, array_name in (("row_weights", manifest.row_weights), ("units", manifest.units)):
        if array_name in arrays and arrays[array_name].size != 1:
            raise HparamError(
                f"{source}: {key} needs one number per row, but rows of {array_name!r} have "
                f"shape {list(arrays[array_name].shape)}."
            )

    unit = manifest.unit
    if manifest.units and not unit:  # A person's manifest names groups.
        unit = Unit(kind="group", columns=[manifest.units])

    heads = {
        name: _resolve_head(entry, entry.array or name, arrays, f"{source}: heads.{name}")
        for name, entry in manifest.heads.items()
    }

    schema = Schema(
        arrays=arrays,
        inputs=list(dict.fromkeys(manifest.inputs)),
        heads=heads,
        row_weights=manifest.row_weights,
        missing_words=manifest.missing_words,
        dialect=manifest.dialect,
        unit=unit,
    )
    return with_precision(schema, training, is_series=manifest.windows is not None)


def with_outputs(schema: Schema) -> Schema:
    """Mark the heads whose last axis lists different quantities, and not places or steps."""
    grids = {layout.grid for layout in choose_layouts(schema).values()}
    heads = dict(schema.heads)
    for name, head in schema.heads.items():
        is_plain = head.rules.has_units and not (head.mask or head.transform)
        is_listed = len(head.shape) > 1 if schema.horizon else head.shape not in {(), *grids}
        if is_plain and is_listed:
            heads[name] = head.model_copy(update={"n_outputs": head.shape[-1]})
    return schema.model_copy(update={"heads": heads})


def _check_columns(array: Array, place: str) -> None:
    check_row_size(array.shape, place)
    if array.columns is not None and (array.shape or (1,)) != (len(set(array.columns)),):
        raise HparamError(
            f"{place} names {len(set(array.columns))} different columns, but its rows have shape "
            f"{list(array.shape)}. Give each value of a flat row its own name."
        )
    for name, reading in array.readings.items():
        stored = [f"{name}.{part}" for part in DATE_PARTS] if reading == "date" else [name]
        if (array.columns or [])[array.source_columns.get(name, 0) :][: len(stored)] != stored:
            raise HparamError(
                f"{place}.readings has {name!r}, so `columns` needs {listing(stored)}."
            )
    if array.categories is None:
        return

    are_lists_valid = all(0 < len(names) == len(set(names)) for names in array.categories)
    if len(array.categories) != len(array.columns or ()) or not are_lists_valid:
        raise HparamError(f"{place}: give `columns`, and one list of distinct categories for each.")
    if np.dtype(array.dtype).kind not in "iu":
        raise HparamError(f"{place}: category codes must be integers. Convert the file.")


def _resolve_head(entry: HeadEntry, target: str, arrays: dict[str, Array], place: str) -> Head:
    shape, classes = arrays[target].shape, entry.classes
    rules = KINDS[entry.kind]
    n_classes = rules.fixed_n_classes
    if rules.has_soft_targets:
        if not shape or shape[-1] < 2:
            raise HparamError(
                f"{place}: a distribution needs a last axis of two or more classes, but rows of "
                f'{target!r} have shape {list(shape)}. For integer labels use kind = "classes".'
            )
        shape, n_classes = shape[:-1], shape[-1]

    if n_classes and classes and len(classes) != n_classes:
        raise HparamError(
            f"{place} lists {len(classes)} classes, but this {entry.kind} head has {n_classes}. "
            "Correct the list, or leave it out."
        )
    if n_classes and not classes:
        classes = [str(label) for label in range(n_classes)]

    as_given = entry.model_dump(exclude={"array", "classes", "mask"})
    head = Head(array=target, shape=shape, classes=classes, **as_given)
    if entry.mask is None:
        return head
    return head.model_copy(update={"mask": _resolve_mask(entry.mask, head, arrays, place)})


def _resolve_mask(text: str, head: Head, arrays: dict[str, Array], place: str) -> Mask:
    """Parse a mask. It masks classes if its shape has the class axis, and otherwise elements."""
    parts = re.fullmatch(r"\s*([^\[]+?)\s*(?:\[\s*((?::|\.\.\.)\s*(?:,.*)?)\])?\s*", text)
    cure = 'Write it as in numpy, keeping every row: "legal", or "x[:, :, 0]".'
    if parts is None:
        raise HparamError(f"{place}.mask is {text!r}, which is not an array or its slice. {cure}")

    mask = Mask(array=parts[1], index=parts[2] or ":")
    n_probes = 2**20 + 7  # No other axis has this length. The rows are never allocated.
    probe = np.broadcast_to(False, (n_probes, *arrays[mask.array].shape))
    try:
        selected = mask.select({mask.array: probe}).shape
    except (IndexError, ValueError) as error:
        raise HparamError(f"{place}.mask is {text!r}, but {error}. {cure}") from None
    if selected[:1] != (n_probes,):
        raise HparamError(f"{place}.mask is {text!r}, which leaves rows out. {cure}")

    shape = selected[1:]
    if head.rules.has_class_axis and shape == head.output_shape:
        return mask.model_copy(update={"on_classes": True})
    if shape != head.shape[: len(shape)]:
        raise HparamError(
            f"{place}.mask has rows of shape {list(shape)}, but the head predicts rows of shape "
            f"{list(head.output_shape)}. A mask needs that shape, or its first axes."
        )
    return mask
