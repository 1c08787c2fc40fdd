"""Finds the model that a path refers to, and bundles a study's trials for export."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hparam.base.errors import HparamError
from hparam.exporting.card import CARD, Bundle, Card, Member
from hparam.exporting.publishing import newest_version
from hparam.schema.statistics import Statistics
from hparam.study.ensemble import choose_ensemble, weighted_trials
from hparam.study.folders import StudyFolder, TrialFolder
from hparam.study.records import Result, TrialRecord
from hparam.study.stored import StoredStudy, Trial


@dataclass(frozen=True, slots=True)
class FoundModel:
    """A model on disk: one version of an export, or a trial of `study`."""

    folder: Path
    study: StoredStudy | None = None
    trial: int | None = None
    """None for the study's best."""

    def card(self) -> Card:
        if self.study:
            return trial_bundle(self.study, self.trial).card
        return Card.load(self.folder / CARD)

    def statistics(self) -> Statistics | None:
        """Return the statistics of its training rows, unless their file is absent or damaged."""
        with suppress(HparamError):
            return self.study.statistics if self.study else self.card().statistics
        return None

    def own_data(self) -> Path:
        """Return the data set of its study."""
        if self.study is None:
            raise HparamError(f"{self.folder} is an export, which has no data. Give --data.")
        return self.study.dataset_path.absolute()


def find_model(place: StoredStudy | Path) -> FoundModel:
    """Return a study's best model, a trial's model, or an export's newest version."""
    if isinstance(place, Path) and StudyFolder(place).exists():
        place = StoredStudy.find(place)
    if isinstance(place, StoredStudy):
        return FoundModel(place.files(place.trained_trial(None)).model, place)

    for trial in map(TrialFolder, (place, place.parent)):
        owner = StudyFolder(trial.path.absolute().parent.parent)
        if trial.record.is_file() and owner.exists():
            number = TrialRecord.load(trial.record).number
            return FoundModel(trial.model, StoredStudy.open(owner), number)
    return FoundModel(newest_version(place))


def trial_bundle(study: StoredStudy, number: int | None) -> Bundle:
    """Bundle the trial with that number, or with None the best."""
    trial = study.trained_trial(number)
    validation = study.trial_record(trial).validation
    return _bundle(study, [(trial, 1.0)], validation, study.test_result(trial))


def ensemble_bundle(study: StoredStudy) -> Bundle:
    """Bundle an ensemble of the trials that have ended by now."""
    ensemble = choose_ensemble(study)
    return _bundle(study, weighted_trials(study, ensemble), ensemble.validation, ensemble.test)


def _bundle(
    study: StoredStudy, trials: list[tuple[Trial, float]], validation: Result, test: Result | None
) -> Bundle:
    members = [
        Member(
            trial=trial.number,
            weight=weight,
            params=study.record.params_at(trial.params),
            n_parameters=trial.n_parameters or 0,
        )
        for trial, weight in trials
    ]
    card = Card(
        origin=study.name,
        members=members,
        n_folds=study.record.n_folds,
        precision=study.record.precision,
        scores={"validation": validation} | ({"test": test} if test else {}),
        constant=study.record.constant,
        fingerprint=study.record.fingerprint,
        settings=study.record.settings,
        data_schema=study.record.data_schema,
        statistics=study.statistics,
    )
    return Bundle(card, [study.files(trial) for trial, _ in trials], study.probe)
