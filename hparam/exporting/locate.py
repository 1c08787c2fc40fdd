"""Decides which model a path or a study names, for every command that takes a MODEL."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from hparam.base.errors import HparamError
from hparam.exporting.bundles import ensemble_bundle, trial_bundle
from hparam.exporting.card import CARD, Bundle, Card
from hparam.exporting.ensemble import recommended_ensemble, weighted_trials
from hparam.exporting.served import ServedModel
from hparam.exporting.signature import SIGNATURE, Signature
from hparam.schema.statistics import Statistics
from hparam.study.folders import StudyFolder, TrialFolder
from hparam.study.records import EnsembleRecord, TrialRecord
from hparam.study.stored import StoredStudy


@dataclass(frozen=True)
class FoundModel:
    """One version of an export, or a study's trial or ensemble. Its parts are read on first use."""

    folder: Path
    """Where its files are. For an ensemble, that is its study's folder."""
    study: StoredStudy | None = None
    trial: int | None = None
    ensemble: EnsembleRecord | None = None
    threshold: float | None = None
    """The user's threshold between two classes, in place of the study's."""

    @classmethod
    def of_trial(cls, study: StoredStudy, number: int | None) -> Self:
        """Return the trial with that number, or with None the best."""
        trial = study.trained_trial(number)
        return cls(study.files(trial).model, study, trial.number)

    @classmethod
    def of_ensemble(cls, study: StoredStudy, ensemble: EnsembleRecord) -> Self:
        if len(ensemble.weights) == 1:
            return cls.of_trial(study, int(next(iter(ensemble.weights))))
        return cls(study.folder.path, study, ensemble=ensemble)

    @property
    def name(self) -> str:
        """Which model it is, for people."""
        if self.study is None:
            return str(self.folder)
        if self.ensemble:
            return f"the ensemble of {len(self.ensemble.weights)} trials in {self.study.folder}"
        return f"trial {self.trial} of {self.study.folder}"

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each of a study's trials whose mean it is, by its number."""
        return self.ensemble.weights if self.ensemble else {str(self.trial): 1.0}

    @property
    def members(self) -> dict[Path, float]:
        """The weight of each model folder whose mean it is, the heaviest first."""
        if not (self.study and self.ensemble):
            return {self.folder: 1.0}
        trials = weighted_trials(self.study, self.ensemble)
        return {self.study.files(trial).model: weight for trial, weight in trials}

    @cached_property
    def signature(self) -> Signature:
        if self.study and self.ensemble:
            return Signature.of(self.study.record.data_schema, self.ensemble.validation.thresholds)
        return Signature.load(self.folder / SIGNATURE)

    @cached_property
    def served(self) -> ServedModel:
        return ServedModel(self.members)

    @cached_property
    def bundle(self) -> Bundle:
        """What an export of a study's model is made from."""
        assert self.study
        if self.ensemble:
            return ensemble_bundle(self.study, self.ensemble, self.threshold)
        return trial_bundle(self.study, self.trial, self.threshold)

    @cached_property
    def card(self) -> Card:
        return self.bundle.card if self.study else Card.load(self.folder / CARD)

    @cached_property
    def statistics(self) -> Statistics | None:
        """The statistics of its training rows, unless their file is absent or damaged."""
        with suppress(HparamError):
            return self.study.statistics if self.study else self.card.statistics
        return None

    @property
    def own_data(self) -> Path | None:
        """The data set of its study. An export has none."""
        return self.study.dataset_path.absolute() if self.study else None

    def load(self) -> None:
        """Read all that predicting needs, so that the model's files may then be removed."""
        _ = self.signature, self.served, self.statistics
        with suppress(HparamError):  # Only intervals need the card.
            _ = self.card


def find_model(place: StoredStudy | Path) -> FoundModel:
    """Return a study's model, a trial's model, or an export's newest version."""
    return find_models(place)[0]


def find_models(place: StoredStudy | Path) -> list[FoundModel]:
    """Return the model that `place` names, followed by any older versions of it."""
    if isinstance(place, Path) and StudyFolder(place).exists():
        place = StoredStudy.find(place)
    if isinstance(place, StoredStudy):
        if ensemble := recommended_ensemble(place):
            return [FoundModel.of_ensemble(place, ensemble)]
        return [FoundModel.of_trial(place, None)]

    for trial in map(TrialFolder, (place, place.parent)):
        owner = StudyFolder(trial.path.absolute().parent.parent)
        if trial.record.is_file() and owner.exists():
            number = TrialRecord.load(trial.record).number
            return [FoundModel(trial.model, StoredStudy.open(owner), number)]

    versions = [place] if (place / SIGNATURE).is_file() else versions_in(place)
    if not versions:
        is_there = place.exists()
        cause = "holds neither a study nor an exported model" if is_there else "does not exist"
        raise HparamError(f"{place} {cause}. Give a study folder, or one that hparam export wrote.")
    return [FoundModel(version) for version in reversed(versions)]


def newest_version(folder: Path) -> Path | None:
    """Return the last of a folder's versions that holds a model."""
    return next((x for x in versions_in(folder)[::-1] if (x / SIGNATURE).is_file()), None)


def versions_in(folder: Path) -> list[Path]:
    """Return the numbered versions in a folder, oldest first. It need not exist."""
    children = folder.iterdir() if folder.is_dir() else []
    return sorted((x for x in children if x.name.isdecimal()), key=lambda x: int(x.name))
