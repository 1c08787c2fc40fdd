"""Finds the model that a path stands for."""

from pathlib import Path

from hparam.core.study_folder import StudyFolder, TrialFolder
from hparam.review.study import Study, model_of
from hparam.serving.versions import newest_version


def find_model(path: Path) -> Path:
    """Return a study's best model, a trial's model, or an export's newest version."""
    if StudyFolder(path).exists():
        return model_of(Study(StudyFolder(path)), None)
    if TrialFolder(path).record.is_file():
        return TrialFolder(path).model
    return newest_version(path)
