"""Keeps a trained network in a folder, with all that exporting it later will need."""

from contextlib import suppress

from hparam.core import probe, quiet
from hparam.core.schema import Rows
from hparam.core.study_folder import TrialFolder
from hparam.serving import savedmodel
from hparam.training.learner import Learner


def keep_model(learner: Learner, probe_rows: Rows, folder: TrialFolder) -> None:
    savedmodel.save(learner.averaged, folder.model)
    probe.save_rows(learner.predict(probe_rows), folder.probe)

    if learner.averaged.is_users_own:
        # Only the Keras format needs this, and it explains why if the file cannot be loaded.
        with suppress(TypeError, ValueError, NotImplementedError), quiet.silenced():
            learner.averaged.core.save(folder.core)
