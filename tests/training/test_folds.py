"""A fold's model learns nothing from the fold's own rows, and the export is the models' mean."""

from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import hparam
from hparam.exporting.formats import FORMATS
from hparam.exporting.publishing import publish
from hparam.exporting.served import ServedModel
from hparam.schema.schema import FOLD
from hparam.settings.settings import Settings
from tests import builders, sessions


def shops(folder, n_rows=600):
    """Prepare a table with a column of 150 categories, whose effects are all that can be learnt."""
    random = np.random.default_rng(0)
    shop = random.integers(0, 150, n_rows)
    rows = {
        "shop": [f"s{each}" for each in shop],
        "day": random.choice(list("abc"), n_rows),
        "x": random.normal(size=n_rows),
        "y": random.normal(size=150)[shop] + random.normal(0, 0.2, n_rows),
    }
    settings = {"prepare.kinds.shop": "category"}
    return hparam.prepare(pd.DataFrame(rows), target="y", out=folder, settings=settings)


def own_model(params, data):
    return keras.Sequential([keras.layers.Dense(8, "relu"), keras.layers.Dense(1)])


def signals(folder):
    x = np.random.default_rng(0).normal(size=(120, 70, 1))
    return builders.write_dataset(folder, {"x": x, "y": x[:, 0, 0]}, {"y": {"kind": "regression"}})


def mixed_up(batch, seed):
    return {name: (rows + rows[::-1]) / 2 for name, rows in batch.items()}


MODELS = {
    "piecewise": (shops, {"members": 2, "bins": 7, "category_dropout": 0.2}),
    "target": (shops, {"embedding": "fourier", "category_encoding": "target", "dropout": 0.1}),
    "periodic": (builders.regression, {"embedding": "periodic"}),
    "own": (builders.regression, {"code": {"model": own_model}}),
    "conv": (signals, {"width": 4}),
    "sparse": (builders.sparse_rows, {}),
}


def trained(path, params, change_rows=lambda rows: rows):
    unclipped = {"clip_norm": 1e9, "method": "muon"}  # Clipping is all that the folds share.
    session = sessions.Session(path, None, unclipped, n_folds=3, **params)
    training = replace(session.training, arrays=change_rows(session.training.arrays))
    session.learner.count_targets(training)
    blocks = session.feed(replace(session.splits, training=training))
    for _ in range(2):
        session.learner.step()(next(blocks), 32, 0.01, [1.0])
    session.learner.prepare_to_predict(training)
    return session


@pytest.mark.parametrize(
    ("data", "params"),
    [*MODELS.values(), (builders.regression, {"code": {"augment": mixed_up}})],
    ids=[*MODELS, "mixup"],
)
def test_a_folds_own_targets_have_no_effect_on_its_predictions(data, params):
    path = data(Path("data.m"))
    plain = trained(path, params)
    rows, target = plain.training.arrays, plain.schema.heads["y"].array
    is_first = rows[FOLD] == 0
    changed = trained(
        path,
        params,
        lambda x: x | {target: np.where(is_first, 7, 1).astype(x[target].dtype) * x[target]},
    )

    before, after = (each.learner.predict(rows)["y"] for each in (plain, changed))
    np.testing.assert_allclose(after[is_first], before[is_first], rtol=1e-5, atol=1e-5)
    assert np.abs(after - before)[~is_first].mean() > 1e-3


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "formats", [["savedmodel", "keras"], pytest.param(["onnx", "litert"], marks=pytest.mark.slow)]
)
def test_an_export_is_the_mean_of_the_folds(name, formats):
    data, params = MODELS[name]
    session = trained(data(Path("data.m")), params)
    settings = Settings.parse({"code": {"model": "own"}} if name == "own" else {}, "test")
    bundle = sessions.bundled(session, Path("trial"), settings)

    rows = next(session.training.blocks(20))
    with session.learner.averaged.as_exported():
        each = [session.learner.predict(rows | {FOLD: np.full(20, fold)})["y"] for fold in range(3)]
    assert np.ptp(each, axis=0).max() > 1e-3
    for kind in formats:
        served = ServedModel(publish(bundle, FORMATS[kind], Path(kind)))
        found = served.predict_stored(rows, session.schema)["y"]
        np.testing.assert_allclose(found, np.mean(each, axis=0), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("n_folds", [1, 3])
def test_a_target_encoding_learns_rare_categories(n_folds):
    params = {"category_encoding": "target", "learning_rate": 0.01, "n_folds": n_folds}
    session = sessions.Session(shops(Path("data.m"), 2400), {"max_epochs": 5}, **params)
    progress, _ = session.train()

    assert progress.best.value < 0.4 * progress.history[0].value


def test_a_target_encoding_does_not_show_a_row_its_own_target():
    def shuffled(rows):
        return rows | {"target_0": np.random.default_rng(0).permutation(rows["target_0"])}

    session = sessions.Session(shops(Path("data.m")), {"max_epochs": 6}, category_encoding="target")
    noise = replace(session.training, arrays=shuffled(next(session.training.blocks())))
    splits = replace(session.splits, training=replace(noise, file_rows=range(noise.n_rows)))
    progress, _ = session.train(splits=splits)

    training_loss, _ = progress.history[-1].training_losses["y"]
    assert training_loss > 0.8
