"""Which rows are pooled, and how they are dealt into folds."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.data.folds import may_pool_unasked, pooled
from hparam.data.manifest import MAIN_SPLITS, MANIFEST, Manifest
from hparam.schema.schema import FOLD
from tests import builders, scripted


def patients(n_rows=600, first=0):
    """`x` is a row's number, each patient has six rows, and a tenth of the patients are ill."""
    x = first + np.arange(n_rows)
    return pd.DataFrame({"x": x + 0.5, "patient": x // 6, "y": np.where(x // 6 % 10, "no", "ill")})


def prepared(**prepare):
    settings = {"prepare": {"kinds": {"x": "number"}, **prepare}}
    return hparam.prepare(patients(), target="y", out="data.m", settings=settings)


def dealt(path, n_folds):
    dataset = pooled(open_dataset(path), n_folds)
    rows = patients().iloc[np.array(builders.column(dataset, "x"), int)]
    return rows.assign(fold=dataset.splits["training"].arrays[FOLD])


def test_folds_hold_every_row_but_the_test_rows_once_and_keep_class_shares():
    path = prepared(split="random")
    rows = dealt(path, 7)

    tested = np.array(builders.column(open_dataset(path), "x", "test"), int)
    assert sorted([*rows.index, *tested]) == list(range(600))
    counts = pd.crosstab(rows["fold"], rows["y"])
    assert len(counts) == 7
    assert (counts.max() - counts.min()).max() <= 1
    assert rows.equals(dealt(path, 7))


def test_folds_keep_groups_whole_and_share_the_classes():
    rows = dealt(prepared(group="patient"), 4)

    assert rows.groupby("patient")["fold"].nunique().max() == 1
    counts = pd.crosstab(rows["fold"], rows["y"])
    assert (counts.max() - counts.min()).max() <= 6


def test_rows_that_were_split_in_order_are_pooled_only_when_asked_and_then_in_runs():
    path = prepared(split="order")
    rows = dealt(path, 3)

    assert not may_pool_unasked(open_dataset(path))
    assert all(own["fold"].is_monotonic_increasing for _, own in rows.sort_index().groupby("y"))


@pytest.mark.parametrize(
    ("options", "n_folds"),
    [
        pytest.param({"settings": {"prepare.split": "random"}}, 8, id="drawn-at-random"),
        pytest.param({"drop": "patient"}, 8, id="drawn-in-blocks"),
        pytest.param({"settings": {"prepare.group": "patient"}}, 8, id="drawn-by-group"),
        pytest.param({"settings": {"prepare.time": "x"}}, 1, id="by-time"),
        pytest.param({"validation": patients(60, 600)}, 1, id="given"),
    ],
)
def test_auto_takes_folds_only_where_prepare_drew_at_random(options, n_folds):
    data = hparam.prepare(patients(), target="y", out="data.m", **options)
    assert scripted.search(data=data, trials=1).summary()["folds"] == n_folds


def test_a_hand_written_split_and_a_tight_limit_get_no_folds_unasked():
    assert scripted.search("own", trials=1).summary()["folds"] == 1
    data = hparam.prepare(patients(), target="y", out="table.m")
    assert scripted.search(data=data, trials=1, max_parameters=2000).summary()["folds"] == 1


def test_an_appended_validation_file_is_never_pooled_unasked():
    path = prepared()
    hparam.prepare(patients(12, 600), out=path, append=True)
    assert may_pool_unasked(open_dataset(path))

    hparam.prepare(patients(12, 612), validation=patients(12, 624), out=path, append=True)
    assert not may_pool_unasked(open_dataset(path))


def test_the_groups_of_format_4_keep_their_folds_and_take_no_more_rows():
    path = prepared(group="patient")
    manifest, dataset = Manifest.load(path / MANIFEST), open_dataset(path)
    numbers = [x for split in MAIN_SPLITS for x in builders.column(dataset, "x", split)]
    np.save(path / "groups.npy", np.array(numbers, int) // 6)
    manifest.without_units().model_copy(update={"unit": None}).save(path / MANIFEST)
    (path / MANIFEST).write_text((path / MANIFEST).read_text().replace("format = 5", "format = 4"))

    assert dealt(path, 4).groupby("patient")["fold"].nunique().max() == 1
    with pytest.raises(HparamError, match=r"does not record their names.*Prepare all the rows"):
        hparam.prepare(patients(12), out=path, append=True)

    np.save(
        path / "groups.npy", np.zeros(9, int)
    )  # As after an append by the release that wrote it.
    assert not may_pool_unasked(open_dataset(path))
    with pytest.raises(HparamError, match=r"groups are not known.* folds=1"):
        pooled(open_dataset(path), 3)


def test_more_folds_than_rows_are_refused():
    data = builders.regression(Path("data.m"), n_rows=12)
    with pytest.raises(HparamError, match=r"folds is 20, but .* only 12 rows"):
        scripted.search(data=data, folds=20)


@pytest.mark.parametrize("folds", [0, 33, 2.5, "many", True])
def test_a_wrong_number_of_folds_is_refused(folds):
    with pytest.raises(HparamError, match="Give auto, or 1 to 32"):
        scripted.search(folds=folds)
