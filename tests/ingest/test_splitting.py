"""Which rows are held out. In each table, `x` tells the rows apart."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.data.dataset import open_dataset, open_for_study
from hparam.data.folds import pooled
from hparam.ingest.prepare.splits.assignment import by_draws, random_draws
from hparam.schema.schema import FOLD
from hparam.settings.settings import Settings
from tests import builders, shapes
from tests.builders import column

SPLITS = ("training", "validation", "test")


def prepare(frame, *, validation=None, test=None, **settings):
    options = {"validation": validation, "test": test, "settings": {"prepare": settings}}
    return open_dataset(hparam.prepare(frame, target="y", out="data.m", force=True, **options))


def splits_of(frame, dataset=None, **settings):
    """Return the name of each row's split. Equal values of `x` must share one."""
    dataset = dataset or prepare(frame, **settings)
    found = [(x, split) for split in dataset.splits for x in set(column(dataset, "x", split))]
    assert len(dict(found)) == len(found)
    return frame["x"].astype(np.float32).map(dict(found))


def folds_of(frame, dataset):
    both = pooled(dataset, 8)
    folds = pd.Series(both.splits["training"].arrays[FOLD]).groupby(column(both, "x"))
    assert folds.nunique().max() == 1
    return frame["x"].astype(np.float32).map(folds.first())


@pytest.mark.parametrize("seed", [0, 1, 42])
def test_no_shuffle_of_a_sorted_table_lines_up_with_the_split(seed):
    frame = shapes.independent(2000).sort_values("y").sample(frac=1, random_state=seed)
    means = frame["y"].groupby(splits_of(frame, seed=seed)).mean()
    assert means.abs().max() < 0.2


def test_a_row_keeps_its_split_when_the_table_grows_is_reordered_or_loses_an_input():
    frame = shapes.independent(900).assign(town=["Bern", "Cork", "Oslo"] * 300)
    splits = splits_of(frame)

    assert splits.value_counts(normalize=True)[list(SPLITS)].tolist() == pytest.approx(
        [0.7, 0.15, 0.15], abs=0.03
    )
    assert splits_of(frame[:600]).equals(splits[:600])
    assert splits_of(frame.sort_values("y").iloc[:, ::-1]).sort_index().equals(splits)
    assert splits_of(frame, drop=["town", "a"]).equals(splits)
    assert not splits_of(frame, seed=1).equals(splits)


def test_the_rows_of_arrays_keep_their_splits_too():
    frame = shapes.independent(900)

    def tested(rows):
        arrays = {"x": rows[["x", "a"]].to_numpy(), "y": rows["y"].to_numpy()}
        return set(column(prepare(arrays), "y", "test"))

    assert tested(frame[:600]) == tested(frame[::-1]) & set(frame["y"][:600])


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_class_is_in_every_split_and_a_lone_one_is_trained_on(seed):
    frame = shapes.independent(200).assign(y=["a"] * 179 + ["b"] * 20 + ["c"])
    counts = pd.crosstab(splits_of(frame, seed=seed), frame["y"]).loc[list(SPLITS)]
    assert counts["c"].tolist() == [1, 0, 0]
    assert counts["b"][1:].between(2, 5).all()


@pytest.mark.parametrize("sizes", [[1000, 1, 1], [1, 1, 1000], [5, 5], [1] * 4])
@pytest.mark.parametrize("seed", range(3))
def test_while_units_last_each_split_gets_one_and_a_huge_one_trains(sizes, seed):
    draws = random_draws(np.arange(len(sizes), dtype=np.uint64), seed).repeat(sizes)
    splits = by_draws(draws, np.zeros(len(draws), np.intp), np.array([0.7, 0.15, 0.15]))
    assert set(splits) == set(range(min(len(sizes) - (max(sizes) > 5), 3)))
    assert (splits == 0).mean() >= 0.5


def test_copies_share_a_split_and_a_fold(capsys):
    frame = shapes.oversampled(800)
    dataset = prepare(frame)

    assert dataset.schema.unit.kind == "copies"
    assert f"{1 - 800 / len(frame):.0%} of the rows of" in capsys.readouterr().err
    assert set(splits_of(frame, dataset)) == set(SPLITS)
    assert folds_of(frame, dataset).nunique() == 8


def test_a_few_rows_that_are_copied_very_often_are_still_copies():
    frame = shapes.independent(600).assign(y=np.arange(600) < 6)
    copied = pd.concat([frame, *[frame[:6]] * 99]).sample(frac=1, random_state=0)
    assert set(splits_of(copied)) == set(SPLITS)


def test_a_usual_case_with_several_targets_is_in_every_split():
    frame = shapes.independent(600)
    frame.loc[::4, frame.columns != "y"] = 0.0
    dataset = prepare(frame)
    assert all(0.0 in column(dataset, "x", split) for split in SPLITS)


def test_copies_with_ids_of_their_own_are_still_copies():
    frame = shapes.oversampled(800)
    frame["id"] = np.arange(len(frame))
    assert set(splits_of(frame)) == set(SPLITS)


def test_the_repeats_of_coarse_columns_are_rows_of_their_own():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(0, 3, (900, 3)) + 0.5, columns=["x", "a", "y"])
    dataset = prepare(frame, test=frame[:100])

    assert dataset.schema.unit.kind == "row"
    assert len(np.unique(dataset.splits["validation"].arrays["numbers"], axis=0)) == 9


@pytest.mark.parametrize("split", ["validation", "test"])
def test_a_held_out_file_that_overlaps_training_is_refused(split):
    frame = shapes.independent(500)
    with pytest.raises(HparamError, match=r"50 rows that training has too.*prepare\.split"):
        prepare(frame[:400], **{split: frame[350:]})
    assert prepare(frame[:400], **{split: frame[350:]}, split="random").splits[split].n_rows == 150


def test_a_held_out_file_with_trainings_groups_is_refused():
    frame = shapes.grouped(1000)
    with pytest.raises(HparamError, match="500 rows of groups that training has too"):
        prepare(frame[::2], test=frame[1::2], group="patient")


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1), "shuffled"])
def test_rows_that_share_their_errors_in_time_are_held_out_by_time(order):
    frame = shapes.drifting(2000)
    frame = frame.sample(frac=1, random_state=0) if order == "shuffled" else frame[order]
    times = frame["when"].groupby(splits_of(frame)).agg(["min", "max"]).loc[list(SPLITS)]
    assert pd.Series(times.to_numpy().ravel()).is_monotonic_increasing


def test_interleaved_recordings_are_held_out_by_time_too():
    sensors = [shapes.drifting(600, seed).assign(sensor=f"s{seed}") for seed in range(5)]
    assert prepare(pd.concat(sensors).sort_values("when")).drawn_by == "time"


def test_without_a_date_neighbours_are_held_out_in_blocks_that_end_where_games_do():
    frame = shapes.grouped(2000)
    dataset = prepare(frame.drop(columns="patient"))
    splits = splits_of(frame, dataset)

    assert dataset.drawn_by == "blocks"
    assert splits.groupby(frame["patient"]).nunique().max() == 1
    assert folds_of(frame, dataset).groupby(frame["patient"]).nunique().max() == 1
    assert splits.value_counts(normalize=True)["training"] == pytest.approx(0.7, abs=0.06)


def test_recordings_that_are_sorted_by_class_are_held_out_in_blocks():
    frame = shapes.drifting(1800).drop(columns="when").assign(y=np.repeat([*"abc"], 600))
    assert prepare(frame).drawn_by == "blocks"


@pytest.mark.parametrize(
    "arrange",
    [
        pytest.param(lambda x: x.sort_values("y"), id="by-target"),
        pytest.param(lambda x: x.sort_values("y", ascending=False), id="by-falling-target"),
        pytest.param(lambda x: x.assign(y=x["y"] > 2).sort_values("y"), id="by-class"),
        pytest.param(lambda x: x.sort_values("a"), id="by-an-input"),
        pytest.param(lambda x: x.sort_values("town"), id="by-a-category"),
        pytest.param(lambda x: x.sort_values("when"), id="by-a-date-with-a-trend"),
    ],
)
def test_a_table_that_is_merely_sorted_is_split_at_random_without_a_word(arrange, capsys):
    frame = shapes.independent(1500).assign(town=["Bern", "Cork", "Oslo"] * 500)
    days = np.random.default_rng(0).permutation(1500)
    frame["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    frame["y"] += frame["a"] ** 2 + 2 * (frame["town"] == "Cork") + days / 500

    dataset = prepare(arrange(frame))

    assert (dataset.drawn_by, dataset.schema.unit.kind) == ("rows", "row")
    assert capsys.readouterr().err == ""


def test_a_column_of_groups_that_the_other_inputs_give_away_becomes_the_group(capsys):
    frame = shapes.grouped(1000).sample(frac=1, random_state=0).assign(spare=0)
    dataset = prepare(frame)

    assert splits_of(frame, dataset).groupby(frame["patient"]).nunique().max() == 1
    assert "patient" not in dataset.schema.arrays["numbers"].columns
    said = capsys.readouterr().err
    assert (said.count("'patient' share their errors"), said.count("spare (constant)")) == (1, 1)
    assert "patient" in prepare(frame, split="random").schema.arrays["numbers"].columns


def test_an_id_that_only_its_own_column_tells_stays_an_input_and_is_noted():
    unit = prepare(shapes.with_ids(1000)).schema.unit
    assert (unit.kind, unit.ids) == ("row", ["patient"])


def test_a_group_may_be_named_by_several_columns():
    frame = shapes.independent(600).assign(shop=np.arange(600) % 5, item=np.arange(600) % 6)
    splits = splits_of(frame, group=["shop", "item"])
    assert splits.groupby([frame["shop"], frame["item"]]).nunique().max() == 1
    assert splits.groupby(frame["shop"]).nunique().max() > 1


def test_the_queries_of_a_ranking_file_are_its_groups():
    lines = (f"{i % 3} qid:{i // 10} 1:{i + 1}\n" for i in range(300))
    Path("rank.svm").write_text("".join(lines))
    dataset = open_dataset(hparam.prepare("rank.svm", target="label", out="data.m"))

    queries = [set((x.arrays["values"][:, 0] - 1) // 10) for x in dataset.splits.values()]
    assert sorted(query for each in queries for query in each) == list(range(30))


@pytest.mark.parametrize(("classes", "drawn_by"), [("own", "rows"), ("mixed", "files")])
def test_every_class_trains_whatever_the_shards_hold(classes, drawn_by):
    random = np.random.default_rng(0)
    for k in range(6):
        y = np.full(100, k) if classes == "own" else random.integers(6, size=100)
        np.savez(f"shard{k}.npz", x=random.normal(size=(100, 4)) + y[:, None], y=y)
    dataset = prepare("shard*.npz")

    assert dataset.drawn_by == drawn_by
    assert all(set(column(dataset, "y", split)) == set(range(6)) for split in SPLITS)


def test_the_last_rows_are_held_out_in_file_order():
    splits = splits_of(shapes.independent(200), split="order")
    assert splits.tolist() == np.repeat(SPLITS, [140, 30, 30]).tolist()


def test_the_latest_rows_are_held_out_and_one_day_is_never_divided():
    days = pd.Timestamp("2024-06-30") - pd.to_timedelta(np.arange(200) // 9, "D")
    dataset = prepare(shapes.independent(200).assign(t=days), time="t")
    training, validation, test = (column(dataset, "t.day", split) for split in SPLITS)
    assert max(training) < min(validation) <= max(validation) < min(test)


def test_one_group_cannot_be_split():
    with pytest.raises(HparamError, match="too few groups"):
        prepare(shapes.independent(200).assign(game=1), group="game")


def test_the_larger_split_can_validate(tmp_path):
    dataset = open_for_study(builders.regression(tmp_path), Settings(validate_on_larger=True))
    assert {name: x.n_rows for name, x in dataset.splits.items()} == {
        "training": 100,
        "validation": 300,
    }


def appended(frame, **options):
    return open_dataset(hparam.prepare(frame, out="data.m", append=True, **options))


@pytest.mark.parametrize("settings", [{"group": "patient"}, {}], ids=["named", "found"])
def test_a_groups_appended_rows_go_to_its_split_and_new_groups_train(settings):
    frame = shapes.grouped(2000)
    first = frame[:1500:2]
    before = splits_of(first, **settings).groupby(frame["patient"]).first()

    dataset = appended(frame.drop(first.index).astype({"patient": float}))

    expected = frame["patient"].map(before).fillna("training")
    assert splits_of(frame, dataset).tolist() == expected.tolist()
    assert folds_of(frame, dataset).groupby(frame["patient"]).nunique().max() == 1


def test_appended_copies_join_their_originals_and_other_rows_train():
    frame = shapes.independent(600)
    before = splits_of(frame[:400])

    dataset = appended(frame)

    assert splits_of(frame, dataset).tolist() == [*before, *["training"] * 200]
    assert folds_of(frame, dataset).nunique() == 8


def test_an_appended_held_out_file_that_overlaps_training_is_refused():
    frame = shapes.independent(600)
    before = prepare(frame[:400]).fingerprint()
    with pytest.raises(HparamError, match="rows that training has too"):
        appended(frame[400:], test=frame[:100])
    assert open_dataset(Path("data.m")).fingerprint() == before
