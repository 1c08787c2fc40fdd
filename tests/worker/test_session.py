from dataclasses import replace

import numpy as np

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
