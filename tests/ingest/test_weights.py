"""A table's row weights, class weights and target transforms."""

from pathlib import Path

import numpy as np
import pytest

import hparam
from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.exporting.formats import FORMATS
from hparam.exporting.publishing import publish
from tests import builders, sessions

SETTINGS = {"prepare.row_weights": "w", "prepare.transforms.price": "log"}


def weighted(n_rows=200):
    return builders.houses(n_rows).assign(w=np.arange(n_rows) % 3)


def test_a_column_of_weights_is_no_input_and_weighs_appended_and_scored_rows():
    data = hparam.prepare(weighted(), out="d.m", target="price", settings=SETTINGS)
    training = open_dataset(hparam.prepare(weighted(6), out=data, append=True)).splits["training"]
    session = sessions.Session(data, {"max_epochs": 2})
    session.train()
    model = publish(sessions.bundled(session, Path("trial")), FORMATS["savedmodel"], Path("out"))

    rows = weighted(50)
    errors = np.log(hparam.predict(model, rows.drop(columns="w")).price / rows.price)
    other = hparam.prepare(weighted(), test=rows, out="e.m", target="price", settings=SETTINGS)

    assert training.arrays["row_weights"][-6:, 0].tolist() == [0, 1, 2, 0, 1, 2]
    for found in (hparam.evaluate(model, rows), hparam.evaluate(model, other)):
        assert found["objective"] == "log_rmse"
        assert found["value"] == pytest.approx(np.average(errors**2, weights=rows.w) ** 0.5, 1e-4)


def test_balanced_classes_are_learnt_as_if_equally_common():
    x = np.arange(800) % 2
    rows = {"x": x, "y": (np.arange(800) // 2 % 20 < 1 + 3 * x) * 1}  # 5% or 20%: 12.5% in all.
    settings = {"prepare.class_weights": "balanced", "prepare.split": "order"}
    session = sessions.Session(hparam.prepare(rows, out="d.m", target="y", settings=settings))
    session.train()

    predicted = session.learner.predict({"x": np.array([0, 1])})["y"]
    np.testing.assert_allclose(predicted, [0.27, 0.64], atol=0.05)


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"w": -1}, SETTINGS, "'w' has '-1'.*row 1.*weight of 0 or more"),
        ({"w": np.nan}, SETTINGS, "Each row needs a weight"),
        ({"price": np.arange(200) / 7 - 1}, SETTINGS, "needs values above 0"),
        ({}, {"prepare.row_weights": "ww"}, "no column 'ww'"),
        ({}, {"prepare.row_weights": "price"}, "a target and prepare.row_weights"),
        ({}, {"prepare.transforms.Age": "log"}, "not a regression target"),
        ({}, {"prepare.class_weights": "balanced"}, "no target has classes"),
    ],
)
def test_weights_and_transforms_that_do_not_fit_are_refused(changes, settings, message):
    rows = weighted().assign(**changes)
    with pytest.raises(HparamError, match=message):
        hparam.prepare(
            rows, out="d.m", target="price", settings=settings | {"prepare.split": "order"}
        )
