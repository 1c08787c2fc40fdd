"""Decides which model a path or a study names, for every command that takes a MODEL."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hparam.base.errors import HparamError
from hparam.exporting.bundles import trial_bundle
from hparam.exporting.card import CARD, Card
from hparam.exporting.served import ServedModel
from hparam.exporting.signature import SIGNATURE, Signature
from hparam.schema.statistics import Statistics
from hparam.study.folders import StudyFolder, TrialFolder
from hparam.study.records import TrialRecord
from hparam.study.stored import StoredStudy


@dataclass(frozen=True)
class FoundModel:
    """One version of an export, or a trial of `study`. Its parts are read on first use."""

    folder: Path
    study: StoredStudy | None = None
    trial: int | None = None

    @cached_property
    def signature(self) -> Signature:
        return Signature.load(self.folder / SIGNATURE)

    @cached_property
    def served(self) -> ServedModel:
        return ServedModel(self.folder)

    @cached_property
    def card(self) -> Card:
        if self.study:
            return trial_bundle(self.study, self.trial).card
        return Card.load(self.folder / CARD)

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
    """Return a study's best model, a trial's model, or an export's newest version."""
    return find_models(place)[0]


def find_models(place: StoredStudy | Path) -> list[FoundModel]:
    """Return the model that `place` names, followed by any older versions of it."""
    if isinstance(place, Path) and StudyFolder(place).exists():
        place = StoredStudy.find(place)
    if isinstance(place, StoredStudy):
        best = place.trained_trial(None)
        return [FoundModel(place.files(best).model, place, best.number)]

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


def versions_in(folder: Path) -> list[Path]:
    """Return the numbered versions in a folder, oldest first. It need not exist."""
    children = folder.iterdir() if folder.is_dir() else []
    return sorted((x for x in children if x.name.isdecimal()), key=lambda x: int(x.name))
