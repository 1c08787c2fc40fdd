"""Keeps the rows that a long training's first weights have learnt out of its validation."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hparam.base.errors import HparamError, option, setting
from hparam.data import folds
from hparam.data.dataset import Dataset
from hparam.data.exchange import Exchange, keys_of, matched
from hparam.data.keys import Keys, with_targets
from hparam.data.manifest import MAIN_SPLITS
from hparam.exporting.card import Card
from hparam.exporting.locate import find_model
from hparam.inference.learnt import as_trained_on, learnt_share, learnt_splits
from hparam.profiling.repeats import repeats_are_natural
from hparam.runs.data_changes import as_when_started, has_split_of, recoded
from hparam.schema.schema import FOLD, Schema
from hparam.study.folders import StudyFolder, TrainingFolder
from hparam.study.records import TrainingRecord
from hparam.study.stored import StoredStudy


class _OwnRows(NamedTuple):
    """The rows that the first weights have learnt, and those on which they were validated."""

    learnt: Keys
    held_out: Keys


@dataclass(frozen=True)
class FirstWeights:
    """The model that a training starts from. Of several folds, that is the first."""

    model: Path
    card: Card
    dataset: Dataset
    schema: Schema
    """`dataset` is the training's data as it is stored, and `schema` is how that is read."""

    def exchange(self) -> Exchange | None:
        """Return the rows that must change splits, if any must.

        The validation rows that the model has learnt go to training, and the rows on which it was
        validated take their place.
        """
        if "validation" not in self.dataset.splits:
            return None
        return self._in_own_data() if self._is_own(self.dataset) else self._in_other_data()

    def _in_own_data(self) -> Exchange | None:
        if "validation" not in learnt_splits(self.card):
            return None
        dataset = as_when_started(self.dataset, self.card.fingerprint)
        validation = self._keys(dataset, "validation")
        held_out = self._own_rows_in(dataset).held_out
        return Exchange(
            to_training=validation[~matched(validation, held_out)],
            to_validation=held_out[~matched(held_out, validation)],
            by_group=self._by_group,
        )

    def _in_other_data(self) -> Exchange | None:
        schema = self.schema
        splits = recoded(self.dataset, schema, self.model).splits
        if not self._by_group and repeats_are_natural(
            schema, splits["training"], with_targets(schema)
        ):
            return None
        own_rows = self._find_own_rows()
        if own_rows is None:
            self._require_unlearnt(keys_of(splits["validation"], schema, by_group=False))
            return None

        validation = self._keys(self.dataset, "validation")
        learnt = validation[np.isin(validation, own_rows.learnt)]
        spare = own_rows.held_out[~np.isin(own_rows.held_out, own_rows.learnt)]
        if len(learnt) == 0:
            return None
        return Exchange(to_training=learnt, to_validation=spare, by_group=self._by_group)

    @property
    def _by_group(self) -> bool:
        """Whether the model's data and the training's both have groups, by the same columns."""
        unit, own = self.dataset.schema.unit, self.card.data_schema.unit
        if not (unit and own) or self.schema.windows:
            return False
        return unit.kind == own.kind == "group" and unit.columns == own.columns

    def _is_own(self, dataset: Dataset) -> bool:
        """Return whether a data set is the model's, perhaps with rows appended."""
        names = [name for name in MAIN_SPLITS if name in dataset.splits]
        return all(has_split_of(dataset, name, self.card.fingerprint) for name in names)

    def _keys(self, dataset: Dataset, name: str) -> Keys:
        if name not in dataset.splits:
            return np.zeros(0, np.uint64)
        split = recoded(dataset, self.schema, self.model).splits[name]
        return keys_of(split, self.schema, by_group=self._by_group)

    def _own_rows_in(self, dataset: Dataset) -> _OwnRows:
        """Divide the model's own data set as its first fold, or its long training, did."""
        card = self.card
        keys = np.concatenate([self._keys(dataset, name) for name in MAIN_SPLITS])
        training = _training_of(self.model)
        if card.n_folds > 1:
            is_held_out = folds.pooled(dataset, card.n_folds).splits["training"].arrays[FOLD] == 0
        elif training and (exchange := Exchange.load(training.exchange)):
            is_held_out = exchange.validates(recoded(dataset, card.data_schema, self.model))
        else:
            n_learnt = len(keys) if card.is_refit else dataset.splits["training"].n_rows
            is_held_out = np.arange(len(keys)) >= n_learnt
        tested = [self._keys(dataset, "test")] if card.has_learnt_test else []
        return _OwnRows(np.concatenate([keys[~is_held_out], *tested]), keys[is_held_out])

    def _find_own_rows(self) -> _OwnRows | None:
        """Return None if the model's own data is gone, or is not of the training's kind."""
        for path in _possible_data(self.model, self.card):
            with suppress(HparamError):
                dataset = as_trained_on(self.card, path)
                if self._is_own(dataset):
                    return self._own_rows_in(dataset)
        return None

    def _require_unlearnt(self, validation: Keys) -> None:
        """Refuse rows of which the model's sketches show many. They cannot show which."""
        if learnt_share(self.card, validation):
            raise HparamError(
                f"{self.model} has learnt many of these validation rows, and without its own data "
                f"hparam cannot tell which. Give {option('from_model')} its study, or validate on "
                "new rows, or train without validation with "
                f"{setting('prepare.validation_fraction', 0)}."
            )


def _possible_data(model: Path, card: Card) -> Iterator[Path]:
    """Yield the data sets of the runs that may have made the model."""
    if study := find_model(model).study:
        yield study.dataset_path
    if training := _training_of(model):
        yield training.dataset_path(TrainingRecord.load(training.record))
    for folder in StudyFolder.all():
        with suppress(HparamError):  # A study that cannot be read is no candidate.
            study = StoredStudy.open(folder)
            if study.record.fingerprint == card.fingerprint:
                yield study.dataset_path


def _training_of(model: Path) -> TrainingFolder | None:
    """Return the long training that published a generation, of averaged or of raw weights."""
    folders = (TrainingFolder(parent) for parent in model.parents[:2])
    return next((folder for folder in folders if folder.exists()), None)
