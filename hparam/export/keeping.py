"""Keeps a trained network in a folder, with all that exporting it later will need."""

from contextlib import suppress

from hparam.base import tensorflow_setup
from hparam.export import savedmodel
from hparam.schema.schema import Rows
from hparam.study.folders import TrialFolder
from hparam.study.sample import save_rows
from hparam.training.learner import Learner


def save_trial_model(learner: Learner, probe_rows: Rows, folder: TrialFolder) -> None:
    savedmodel.save(learner.averaged, folder.model)
    save_rows(learner.predict(probe_rows), folder.probe)

    if learner.averaged.is_users_own:
        # Only the Keras format needs this, and it explains why if the file cannot be loaded.
        with suppress(TypeError, ValueError, NotImplementedError), tensorflow_setup.silenced():
            learner.averaged.keras_model.save(folder.keras_model)
