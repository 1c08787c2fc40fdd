"""What is of fewer than five rows is left out of a schema, of totals and of a card."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam.base.export_formats import FORMATS
from hparam.data.dataset import open_dataset
from hparam.data.folds import pooled
from hparam.exporting.card import CARD, Card, write_card
from hparam.pools.resources import Resources
from hparam.profiling.crosses import find_crosses
from hparam.profiling.disclosure import safe_keys, validated_as_new, without_rare_categories
from hparam.runs.request import Request
from hparam.searching.new_study import create_study
from hparam.settings.overrides import Overrides
from hparam.study.folders import StudyFolder
from hparam.study.records import Result
from tests import builders


def visits():
    """Return 40 patients with two visits, and 130 with up to twenty, mostly on one ward each."""
    random = np.random.default_rng(0)
    n_visits = np.concatenate([np.full(40, 2), random.integers(8, 21, 130)])
    patient = random.permutation(np.arange(170).repeat(n_visits))
    n_rows = len(patient)
    ward = np.where(random.random(n_rows) < 0.7, patient % 3, random.integers(0, 3, n_rows))
    shift = np.where(random.random(n_rows) < 0.9, ward % 2, 2)
    return pd.DataFrame(
        {
            "patient": [f"{'seldom' if x < 40 else 'often'}-{x}" for x in patient],
            "ward": [f"w{x}" for x in ward],
            "shift": [f"s{x}" for x in shift],
            "y": random.normal(0, 10, 170)[patient] + random.normal(size=n_rows),
        }
    )


def prepared_visits():
    return hparam.prepare(visits(), out="data.m", target="y")


def slots_of(crosses, codes):
    places = {key: slot for slot, key in enumerate(crosses.keys)}
    keys = [start + stride * codes[:, a] + codes[:, b] for a, b, start, stride in crosses.pairs]
    return np.array([[places.get(key, 0) for key in row] for row in np.transpose(keys)])


def assert_no_difference_is_of_a_few_rows(crosses, codes, is_shown):
    slots = slots_of(crosses, codes)
    rows = [set(np.flatnonzero((slots == x).any(axis=1))) for x in np.flatnonzero(is_shown)]
    sizes = {len(a ^ b) for a, b in itertools.combinations([set(), *rows], 2)}
    for own, (first, second, *_) in zip(slots.T, crosses.pairs, strict=True):
        is_left = ~is_shown[own]
        for column in (codes[:, first], codes[:, second], np.zeros_like(own)):
            sizes |= set(np.bincount(column, is_left)[column[~is_left]])
    assert not sizes & {1, 2, 3, 4}


def test_no_total_and_no_difference_is_of_a_few_rows():
    dataset = open_dataset(prepared_visits())
    crosses = find_crosses(dataset)["categories"]
    codes = np.array(dataset.splits["training"].arrays["categories"], np.int64)
    slots = slots_of(crosses, codes)

    is_safe = safe_keys(crosses, slots, codes)

    assert_no_difference_is_of_a_few_rows(crosses, codes, is_safe)
    has_enough = np.bincount(slots[:, 0], minlength=len(is_safe))[1:] >= 5
    assert is_safe[1:][has_enough].mean() > 0.95
    assert is_safe[slots[:, 1:]].any()


@pytest.mark.parametrize(
    ("learnt", "expected"),
    [
        (["training"], [["five"], [""]]),
        (["training", "validation"], [["five", "four"], [""]]),
    ],
)
def test_a_category_needs_five_of_the_rows_that_are_learnt(learnt, expected):
    kinds = ["five"] * 5 + ["four"] * 4 + ["one"]
    rows = pd.DataFrame({"kind": kinds, "who": list("aabbccddee"), "y": np.arange(10) / 7})
    held_out = pd.DataFrame({"kind": ["four", "one"], "who": "a", "y": [0.3, 0.6]})
    dataset = open_dataset(hparam.prepare(rows, out="data.m", target="y", validation=held_out))

    assert without_rare_categories(dataset, learnt, 5).arrays["categories"].categories == expected


def test_out_of_fold_a_category_is_known_only_if_five_other_rows_have_it():
    rows = pd.DataFrame({"kind": ["five"] * 5 + ["six"] * 6, "x": np.arange(11) / 3})
    rows["y"] = np.sin(rows["x"])
    dataset = open_dataset(hparam.prepare(rows[2:], out="data.m", target="y", validation=rows[:2]))

    splits = validated_as_new(pooled(dataset, 2), 5).splits

    assert np.bincount(splits["training"].arrays["categories"][:, 0]).tolist() == [0, 5, 6]
    assert np.bincount(splits["validation"].arrays["categories"][:, 0]).tolist() == [5, 0, 6]


def test_a_step_counts_once_however_many_windows_hold_it():
    rows = pd.DataFrame(
        {"state": np.resize(["a", "b"], 200).astype(object), "y": np.sin(range(200))}
    )
    rows.loc[[50, 51], "state"] = "strike"
    settings = {"prepare.window": 10, "prepare.horizon": 1}
    dataset = open_dataset(hparam.prepare(rows, out="data.m", target="y", settings=settings))

    schema = without_rare_categories(dataset, ["training"], 5)

    assert schema.arrays["categories"].categories == [["a", "b"]]


def test_a_card_holds_no_score_of_a_few_rows():
    card = Card.load(builders.ROOT / "tests/formats/4/export/1" / CARD)
    few = Result(value=12345.5, metrics=card.scores["test"].metrics, n_rows=4)
    changes = {"scores": card.scores | {"test": few}, "constant": {"test": few}}
    write_card(card.model_copy(update=changes), FORMATS["savedmodel"], Path())

    saved = Card.load(Path(CARD))
    assert saved.scores["validation"] == card.scores["validation"]
    for result in (saved.scores["test"], saved.constant["test"]):
        assert {result.value, *result.metrics["price"].values()} == {None}


@pytest.mark.parametrize(("min_rows", "is_named"), [(5, False), (1, True)])
def test_a_new_study_knows_rare_categories_only_if_asked(min_rows, is_named):
    folder = StudyFolder(Path("study"))
    overrides = Overrides.gather(None, {"least_category_rows": min_rows}, {})
    with folder.locked():
        study, _ = create_study(
            folder, Request(prepared_visits(), [], overrides), Resources.detect()
        )

    names = study.record.data_schema.arrays["categories"].categories[0]
    assert any(name.startswith("seldom") for name in names) == is_named
    assert study.statistics.crosses["categories"].min_rows == min_rows
