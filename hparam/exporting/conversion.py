"""Bundles a model that was exported earlier, so that it can be written in another format."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.base.export_formats import DEFAULT_FORMAT, FORMATS, Format
from hparam.base.scratch import scratch_folder
from hparam.exporting.card import Bundle, Card
from hparam.exporting.locate import FoundModel
from hparam.exporting.signature import SIGNATURE
from hparam.study.folders import TrialFolder
from hparam.study.sample import choose_rows, save_rows

_N_ROWS = 64


@contextmanager
def bundled(export: FoundModel, kind: Format) -> Iterator[Bundle]:
    """Yield the bundle. An export keeps none of the user's rows, so its probe is made up."""
    card, source = export.card, export.folder
    _require_convertible(export, kind)
    schema, random = card.data_schema, np.random.default_rng(0)
    rows = choose_rows(schema, {x: _made_up(x, card, random) for x in schema.served_arrays})

    with scratch_folder() as scratch:
        kept = TrialFolder(scratch)
        shutil.copytree(source / "variables", kept.model / "variables")
        for name in (FORMATS[DEFAULT_FORMAT].file, SIGNATURE):
            shutil.copy(source / name, kept.model)
        if (history := source / kept.history.name).is_file():
            shutil.copy(history, kept.history)
        save_rows(export.served.predict_stored(rows, schema), kept.probe)
        yield Bundle(card, [kept], rows)


def _require_convertible(export: FoundModel, kind: Format) -> None:
    if not (export.folder / FORMATS[DEFAULT_FORMAT].file).is_file():
        raise HparamError(
            f"{export.folder} is not a SavedModel, from which the other formats are written. "
            "Export its study, or a SavedModel of it."
        )
    card = export.card
    is_rebuildable = len(card.members) == 1 and not card.settings.code.model
    counts_targets = card.members[0].params.category_encoding == "target"
    if kind.name == "keras" and (counts_targets or not is_rebuildable):
        raise HparamError(
            f"{export.folder} is an ensemble, your own model, or has a target encoding, so it "
            "lacks what Keras needs. Export its study."
        )


def _made_up(name: str, card: Card, random: np.random.Generator) -> NDArray[Any]:
    """Return rows of an array that are spread about as the training rows were."""
    array, statistics = card.data_schema.arrays[name], card.statistics.inputs.get(name)
    shape = (_N_ROWS, *array.shape)
    if array.categories:
        return random.integers(0, [len(names) + 1 for names in array.categories], shape)
    if array.sparse:
        return random.integers(0, array.sparse.n_ids, shape)
    if statistics is None:  # A mask, or the values of sparse ids.
        return np.ones(shape)

    channels = statistics.layout.channel_shape
    center, spread = (np.reshape(x, channels) for x in (statistics.center, statistics.spread))
    return np.asarray(center + spread * random.normal(size=shape))
