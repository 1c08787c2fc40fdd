import numpy as np
import pandas as pd
import pytest

from hparam import HparamError
from hparam.data.dataset import open_for_study
from hparam.ingest.prepare.splitting import RowKeys, assign
from hparam.settings.settings import Settings
from hparam.settings.sources import PrepareSettings
from tests import builders
from tests.builders import column, prepared

SPLITS = ("training", "validation", "test")
FRAME = pd.DataFrame({"x": np.arange(200) + 5, "y": np.arange(200) / 8})


def by_split(frame, name, **settings):
    dataset = prepared(frame.to_csv(index=False), force=True, settings={"prepare": settings})
    return [column(dataset, name, split) for split in SPLITS]


def test_classes_are_split_in_the_same_shares_and_a_lone_one_is_trained_on():
    frame = FRAME.assign(y=["a"] * 179 + ["b"] * 20 + ["c"])
    for seed in range(3):
        counts = [
            np.bincount(np.intp(labels), minlength=3).tolist()
            for labels in by_split(frame, "y", seed=seed)
        ]
        assert counts == [[125, 14, 1], [27, 3, 0], [27, 3, 0]]


def test_the_split_has_a_seed_of_its_own():
    assert by_split(FRAME, "x") == by_split(FRAME, "x") != by_split(FRAME, "x", seed=1)


def test_a_group_goes_whole_to_one_split():
    splits = by_split(FRAME.assign(game=[f"g{i % 20}" for i in range(200)]), "x", group="game")
    assert [len({(x - 5) % 20 for x in rows}) for rows in splits] == [14, 3, 3]


def test_the_last_rows_are_held_out_in_file_order():
    assert [rows[0] for rows in by_split(FRAME, "x", split="order")] == [5, 145, 175]


def test_the_latest_rows_are_held_out_and_one_day_is_never_divided():
    days = pd.Timestamp("2024-06-30") - pd.to_timedelta(np.arange(200) // 9, "D")
    training, validation, test = by_split(FRAME.assign(t=days), "t.day", time="t")
    assert max(training) < min(validation) <= max(validation) < min(test)


@pytest.mark.parametrize("sizes", [[1000, 1, 1], [1, 1, 1000], [5, 5], [1] * 4])
@pytest.mark.parametrize("seed", range(3))
def test_while_files_last_each_split_gets_one(sizes, seed):
    keys = RowKeys(source="", rows_per_file=sizes)
    splits = assign(keys, (), PrepareSettings(split="file", seed=seed))
    assert set(splits) == set(range(min(len(sizes), 3)))


def test_one_group_cannot_be_split():
    with pytest.raises(HparamError, match="too few groups"):
        by_split(FRAME.assign(game=1), "x", group="game")


def test_the_larger_split_can_validate(tmp_path):
    dataset = open_for_study(builders.regression(tmp_path), Settings(validate_on_larger=True))
    assert {name: x.n_rows for name, x in dataset.splits.items()} == {
        "training": 100,
        "validation": 300,
    }
