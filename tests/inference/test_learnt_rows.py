"""No score is from rows that the model has learnt, unless such a split is asked for by name."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.data.keys import mixed
from hparam.exporting.locate import find_model
from hparam.inference.learnt import unlearnt_rows
from hparam.profiling.sketches import clear_share, sketch_of
from hparam.runs.data_changes import recoded
from tests import builders, shapes


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A study with folds, in which the model can only recall each patient's target."""
    root, rows = tmp_path_factory.mktemp("learnt"), shapes.with_ids(800)
    settings = {"space.width": 32, "space.depth": 1, "space.members": 1, "folds": 4}
    study = hparam.search(
        rows, target="y", study=root / "study", trials=1, workers=1, settings=settings
    )
    return SimpleNamespace(rows=rows, study=study, export=hparam.export(study, out=root / "export"))


def test_a_study_leaves_its_learnt_rows_out_of_its_own_table(made, capsys):
    tested = made.study.summary()["test"]

    found = hparam.evaluate(made.study, made.rows[::-1])
    explained = hparam.explain(made.study, made.rows)

    assert (found["n_rows"], found["value"]) == (tested["n_rows"], pytest.approx(tested["value"]))
    assert explained["n_rows"] == tested["n_rows"]
    assert f"has learnt {800 - tested['n_rows']} of the 800 rows" in capsys.readouterr().err


def test_learnt_rows_are_left_out_of_a_data_set_that_was_split_anew(made):
    options = {"target": "y", "out": "other.m", "settings": {"prepare.seed": 1}}
    found = hparam.evaluate(made.study, hparam.prepare(made.rows, **options))
    assert 0 < found["n_rows"] < 40


def test_a_row_that_only_rounds_to_a_learnt_one_is_fresh(made):
    card = find_model(made.export).card
    dataset = recoded(open_dataset(made.study.path / "data.m"), card.data_schema, Path("data.m"))
    rows = next(dataset.splits["training"].blocks())
    nudged = {**rows, "categories": rows["categories"] + 0.5}
    with pytest.raises(HparamError, match="has learnt about"):
        list(unlearnt_rows([rows], card, None, Path("rows")))
    assert len(list(unlearnt_rows([nudged], card, None, Path("rows")))) == 1


def test_an_export_refuses_its_own_table_and_takes_fresh_rows(made):
    with pytest.raises(HparamError, match=r"has learnt about \d+% of the rows"):
        hparam.evaluate(made.export, made.rows)
    assert hparam.evaluate(made.export, shapes.with_ids(800, seed=1))["n_rows"] == 800


def test_the_summary_gives_the_score_for_new_ids(made):
    summary = made.study.summary()
    fresh = shapes.with_ids(3000, seed=1).assign(patient=lambda x: "new " + x["patient"])
    new = summary["test"]["new_ids"]["patient"]["value"]

    assert summary["test"]["value"] < 0.5
    assert new == pytest.approx(hparam.evaluate(made.study, fresh)["value"], rel=0.25)
    assert any(f"For new ones, the test rmse is {new:.5g}" in x for x in summary["warnings"])


@pytest.mark.slow
def test_rows_that_repeat_by_nature_are_all_scored():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.choice([*"abc"], 400), "y": random.choice([*"pq"], 400)})
    study = hparam.search(
        rows, target="y", study="study", trials=1, workers=1, settings=builders.TINY
    )
    assert hparam.evaluate(study, rows)["n_rows"] == 400


@pytest.mark.parametrize("n_rows", [300, 5000, 100_000])
def test_a_sketch_tells_its_rows_from_fresh_ones_and_has_no_sum_of_few(n_rows):
    keys = mixed(np.arange(2 * n_rows))
    sketch = sketch_of([keys[:n_rows]], n_rows)

    assert clear_share([sketch], keys[:n_rows]) > 0.8
    assert clear_share([sketch], keys[n_rows:]) == 0
    counts = np.bincount((keys[:n_rows] % np.uint64(len(sketch.sums))).astype(int))
    assert not np.array(sketch.sums)[counts < 5].any()
