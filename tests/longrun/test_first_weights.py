"""A long training never validates on rows that its first weights have learnt."""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.data.exchange import matched
from hparam.data.folds import pooled
from hparam.data.keys import split_keys
from hparam.exporting.card import CARD, Card, Member
from hparam.exporting.locate import find_model
from hparam.exporting.signature import SIGNATURE
from hparam.profiling.sketches import clear_share
from hparam.schema.schema import FOLD
from hparam.schema.statistics import Statistics
from hparam.space.parameters import Params
from hparam.study.folders import TrainingFolder
from hparam.study.records import TrainingRecord
from hparam.study.stored import StoredStudy
from hparam.training.replicas import Replicas
from hparam.worker.longrun.data_watcher import DataWatcher
from tests import scripted


def table(start, stop):
    """Return rows whose target is their own number, and whose patient is its last two digits."""
    x = np.random.default_rng(0).normal(size=(1000, 3)).round(4)
    numbers = np.random.default_rng(1).permutation(1000)
    rows = pd.DataFrame(x, columns=["a", "b", "c"]).assign(y=numbers + 0.5)
    return rows.assign(patient=[f"p{n % 100}" for n in numbers])[start:stop]


def prepared(out, rows, **settings):
    drop = [] if "group" in settings else ["patient"]
    return hparam.prepare(rows, out=out, target="y", drop=drop, settings={"prepare": settings})


def numbers_in(split):
    return {int(y) for rows in split.blocks() for y in rows["target_0"]}


def exported(data, folder="export/1", *, n_folds=4, is_refit=False):
    """Search `data`, and write what a training reads of an export before its worker starts."""
    study = StoredStudy.find(scripted.search("studies/s", data=data, trials=1, folds=n_folds).path)
    shared = {"settings", "data_schema", "n_folds", "fingerprint"}
    card = Card(
        origin="s",
        members=[Member(trial=0, weight=1.0, params=Params(depth=1, width=8), n_parameters=1)],
        scores={},
        constant={},
        statistics=study.statistics,
        is_refit=is_refit,
        **{name: getattr(study.record, name) for name in shared},
    )
    return write_export(card, folder)


def write_export(card, folder):
    card.save(Path(folder, CARD))
    card.signature.save(Path(folder, SIGNATURE))
    Path(folder, "saved_model.pb").touch()
    return folder


def splits_of_run(**arguments):
    """Start or resume a training, and return the numbers of the rows in each of its splits."""
    with mock.patch("hparam.longrun.supervisor._supervise"):
        folder = TrainingFolder(hparam.train(**{"out": "out"} | arguments))
    watcher = DataWatcher(folder, TrainingRecord.load(folder.record), Replicas(), mock.Mock())
    watcher.refresh(0)
    return {name: numbers_in(split) for name, split in watcher.dataset.splits.items()}


def first_fold(data):
    """Return the numbers of the rows that it learnt, and of those that it held out."""
    rows = pooled(open_dataset(data), 4).splits["training"].arrays
    numbers = rows["target_0"].astype(int)
    return set(numbers[rows[FOLD] != 0]), set(numbers[rows[FOLD] == 0])


def test_from_folds_it_is_split_as_the_first_fold_was_even_after_an_append():
    data = prepared("data.m", table(0, 400))
    learnt, held_out = first_fold(data)

    splits = splits_of_run(data=data, from_model=exported(data))
    assert (splits["training"], splits["validation"]) == (learnt, held_out)

    hparam.prepare(table(400, 500).drop(columns="patient"), out=data, append=True)
    splits = splits_of_run()
    assert learnt < splits["training"]
    assert held_out <= splits["validation"]


def test_a_generation_of_such_a_run_hands_on_the_same_rows():
    data = prepared("data.m", table(0, 400))
    first = splits_of_run(data=data, from_model=exported(data))
    card = find_model(Path("export")).card
    write_export(card.model_copy(update={"n_folds": 1, "is_refit": True}), "out/1")

    assert splits_of_run(data=data, from_model="out", out="next") == first


def test_from_a_refit_there_is_no_validation():
    data = prepared("data.m", table(0, 400))
    refit = exported(data, n_folds=1, is_refit=True)

    with pytest.raises(HparamError, match="rows that the model has not learnt"):
        splits_of_run(data=data, from_model=refit, settings={"train.only_if_better": True})
    splits = splits_of_run(data=data, from_model=refit)
    assert splits.keys() == {"training", "test"}
    assert len(splits["training"] | splits["test"]) == 400


@pytest.mark.parametrize("n_folds", [1, 4])
def test_learnt_rows_are_recognised_in_a_table_that_grew_and_was_split_anew(n_folds):
    data = prepared("data.m", table(0, 400))
    model = exported(data, n_folds=n_folds)
    learnt = (
        first_fold(data)[0] if n_folds > 1 else numbers_in(open_dataset(data).splits["training"])
    )

    splits = splits_of_run(data=prepared("grown.m", table(0, 450), seed=1), from_model=model)

    assert not splits["validation"] & learnt
    assert len(splits["validation"]) > 40
    assert len(set.union(*splits.values())) == 450


def test_new_rows_of_a_learnt_group_are_not_validated_on():
    data = prepared("data.m", table(0, 400), group="patient")
    model, learnt = exported(data), first_fold(data)[0]

    later = prepared("later.m", table(400, 1000), group="patient")
    validation = splits_of_run(data=later, from_model=model)["validation"]

    assert validation
    assert not {n % 100 for n in validation} & {n % 100 for n in learnt}


def test_without_the_models_own_data_new_rows_are_taken_and_learnt_ones_refused():
    model = exported(prepared("data.m", table(0, 800)))
    shutil.rmtree("data.m")

    with pytest.raises(HparamError, match="has learnt many of these validation rows"):
        splits_of_run(
            data=prepared("grown.m", table(0, 850), validation_fraction=0.5), from_model=model
        )
    new = prepared("new.m", table(800, 1000))
    found = splits_of_run(data=new, from_model=model)["validation"]
    splits = open_dataset(new).splits
    assert found == numbers_in(splits["validation"])

    sketch = Statistics.load(Path("out/training/statistics.json")).sketches["training"]
    assert clear_share([sketch], split_keys(splits["training"], ["numbers", "target_0"])) > 0.8


def test_equal_keys_are_matched_one_for_one():
    flags = matched(np.array([7, 3, 7, 7, 5]), np.array([7, 5, 7, 9]))
    assert flags.tolist() == [True, False, True, False, True]
