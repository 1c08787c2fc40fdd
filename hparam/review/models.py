"""Finds the model that a path stands for, and gathers what an export of it is made from."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hparam.base.errors import HparamError
from hparam.export.card import CARD, Bundle, Card, Member
from hparam.export.publishing import newest_version
from hparam.review.study import Study, record_of, trained_trial
from hparam.schema.statistics import Statistics
from hparam.settings.space import Params
from hparam.study.ensemble import choose_ensemble, members_of
from hparam.study.folders import StudyFolder, TrialFolder
from hparam.study.records import Result, TrialRecord
from hparam.study.sample import load_rows
from hparam.study.trials import Trial, folder_of


@dataclass(frozen=True, slots=True)
class FoundModel:
    folder: Path
    study: Study | None = None
    trial: int | None = None

    def card(self) -> Card:
        if self.study:
            return trial_bundle(self.study, self.trial).card
        return Card.load(self.folder / CARD)

    def statistics(self) -> Statistics | None:
        """Return those of the model's training rows, unless their file is absent or damaged."""
        with suppress(HparamError):
            if self.study:
                return Statistics.load(StudyFolder(self.study.path).statistics)
            return self.card().statistics
        return None

    def own_data(self) -> Path:
        if self.study is None:
            raise HparamError(f"{self.folder} is an export, which has no data. Give --data.")
        return StudyFolder(self.study.path).dataset_path(record_of(self.study))


def find_model(place: Study | Path) -> FoundModel:
    """Return a study's best model, a trial's model, or an export's newest version."""
    if isinstance(place, Path) and StudyFolder(place).exists():
        place = Study(StudyFolder(place))
    if isinstance(place, Study):
        return FoundModel(folder_of(trained_trial(place, None)).model, place)

    for trial in map(TrialFolder, (place, place.parent)):
        owner = StudyFolder(trial.path.absolute().parent.parent)
        if trial.record.is_file() and owner.exists():
            return FoundModel(trial.model, Study(owner), TrialRecord.load(trial.record).number)
    return FoundModel(newest_version(place))


def trial_bundle(study: Study, number: int | None) -> Bundle:
    trial = trained_trial(study, number)
    scores = {"validation": Result(value=trial.value, metrics=trial.metrics)}
    if tested := folder_of(trial).read_test_result():
        scores["test"] = tested
    return _bundle(study, [(trial, 1.0)], scores)


def ensemble_bundle(study: Study) -> Bundle:
    """Choose among the trials that have ended by now."""
    folder = StudyFolder(study.path)
    ensemble = choose_ensemble(folder, record_of(study), study.trials)
    scores = {"validation": ensemble.validation}

    earlier = folder.read_ensemble()
    if earlier and earlier.test and earlier.weights == ensemble.weights:
        scores["test"] = earlier.test
    return _bundle(study, members_of(ensemble, study.trials), scores)


def _bundle(study: Study, trials: list[tuple[Trial, float]], scores: dict[str, Result]) -> Bundle:
    folder, record = StudyFolder(study.path), record_of(study)
    members = [
        Member(
            trial=t.number, weight=w, params=Params.at(t.params), n_parameters=t.n_parameters or 0
        )
        for t, w in trials
    ]
    with folder.rebuildable():
        statistics, rows = Statistics.load(folder.statistics), load_rows(folder.probe)
    card = Card(
        origin=study.path.resolve().name,
        members=members,
        scores=scores,
        constant=record.constant,
        fingerprint=record.fingerprint,
        settings=record.settings,
        data_schema=record.data_schema,
        statistics=statistics,
    )
    return Bundle(card, [folder_of(trial) for trial, _ in trials], rows)
