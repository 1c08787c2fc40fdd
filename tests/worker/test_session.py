from dataclasses import replace

import numpy as np

import hparam
from hparam.exporting.savedmodel import ModelWriter
from hparam.exporting.served import ServedModel
from tests import builders, sessions


def test_a_session_trains_and_validates_only_on_the_rows_that_it_is_handed(tmp_path):
    session = sessions.Session(builders.regression(tmp_path), {"max_epochs": 1})
    training = replace(session.training, file_rows=np.arange(0, 300, 2))
    validation = replace(session.training, file_rows=np.arange(1, 300, 2))
    fold = replace(session.splits, training=training, validation=validation)

    progress, _ = session.train(splits=fold)

    fed = next(session.feed(fold))["y"].numpy()
    assert set(fed) <= set(next(training.blocks())["y"])
    assert progress.best.scores == session.learner.score(validation)
    assert progress.best.scores != session.learner.score(session.validation)


def test_a_restarted_learner_trains_and_saves_exactly_like_a_new_one(tmp_path):
    data = hparam.prepare(builders.houses(), target="price", out=tmp_path / "data.m")
    options = {"n_folds": 2, "schedule": {"max_epochs": 2}}
    wanted = {"dropout": 0.1, "weight_decay": 0.5, "category_dropout": 0.3}
    new = sessions.Session(data, **options, **wanted)
    used = sessions.Session(data, **options, dropout=0.5, category_dropout=0.1)
    writer = ModelWriter(used.learner.averaged)
    used.train()
    writer.save(tmp_path / "first")

    used.learner.restart(new.learner.averaged.blueprint, seed=0)
    assert used.train()[0].best.value == new.train()[0].best.value

    writer.save(tmp_path / "second")
    rows = next(new.splits.validation.blocks())
    found = ServedModel(tmp_path / "second").predict_stored(rows, new.schema)
    expected = sessions.exported(new, tmp_path / "new").predict_stored(rows, new.schema)
    assert found["price"].tolist() == expected["price"].tolist()
