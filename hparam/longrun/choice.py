"""Chooses the model of a long training, and the weights that it starts from."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hparam.base.errors import HparamError, listing, option
from hparam.base.export_formats import DEFAULT_FORMAT, FORMATS
from hparam.exporting.card import Card
from hparam.exporting.locate import FoundModel, find_model
from hparam.runs.request import Request, digest_of, require_functions
from hparam.settings.settings import Settings, TrainSettings
from hparam.space.dimensions import Point
from hparam.study.folders import STUDIES, StudyFolder
from hparam.study.stored import StoredStudy


@dataclass(frozen=True, kw_only=True)
class TrainRequest(Request):
    """What the user asked of `hparam train`. `parent` is the study that was named."""

    trial: int | None
    weights: Path | None
    refit: bool = False
    distill: bool = False

    @property
    def succeeds_study(self) -> bool:
        """Whether the model is to learn a study's training and validation rows."""
        return self.refit or self.distill

    def find_teacher(self, study: StoredStudy) -> FoundModel:
        """Return the trial that is named, or else the study's model."""
        return find_model(study) if self.trial is None else FoundModel.of_trial(study, self.trial)

    def find_study(self) -> StoredStudy | None:
        """Return the study that is named, or that owns the weights, or that used the same data."""
        if self.parent:
            return StoredStudy.find(self.parent)
        has_own_model = self.weights or "space" in self.overrides.values
        if self.data and has_own_model and self.trial is None:
            return None
        if self.weights and (owner := find_model(self.weights).study):
            return owner
        if self.data is None:
            return StoredStudy.find(None)

        found = _studies_of(self.data, self.targets)
        if len(found) > 1:
            folders = listing(study.folder for study in found)
            raise HparamError(f"{self.data} has several studies. Name one of: {folders}.")
        if not found and self.trial is not None:
            raise HparamError(
                f"No study under {STUDIES}/ used {self.data}. Name the study that has that trial."
            )
        return found[0] if found else None


def _studies_of(data: Path, targets: list[str]) -> list[StoredStudy]:
    """Return the studies of some data. A table is known by its content, a data set by its path."""
    folders = StudyFolder.all()
    digest = digest_of(data) if folders and data.is_file() else None
    found = []
    for folder in folders:
        with suppress(HparamError):  # A study that cannot be read is no candidate.
            study = StoredStudy.open(folder)
            is_its_table = digest and digest == study.record.table_digest
            is_its_data = is_its_table or study.dataset_path.resolve() == data.resolve()
            if is_its_data and targets in ([], study.record.targets):
                found.append(study)
    return found


@dataclass(frozen=True, kw_only=True, slots=True)
class Choice:
    """The model to train, and where it comes from."""

    study: StoredStudy | None
    trial: int | None
    point: Point
    """The parameters of that trial, if there is one."""
    settings: Settings
    weights: Path | None
    card: Card | None
    """The card of the model whose weights it starts from."""
    teacher: FoundModel | None


def choose(request: TrainRequest) -> Choice:
    """Take the model and its settings from a named study or trial, or else from the weights."""
    study = request.find_study()
    source = find_model(request.weights) if request.weights else None
    if source and source.study and source.ensemble:  # Weights come from one trial.
        source = FoundModel.of_trial(source.study, None)
    card = _card_with_weights(source) if source else None

    teacher = request.find_teacher(study) if study and request.distill else None
    number: int | None = None
    point: Point = {}
    inherited = Settings()
    if card and request.parent is None and request.trial is None:
        number, point = card.members[0].trial, card.members[0].params.point
        inherited = card.settings
    elif study:
        trial = study.trial(teacher.card.members[0].trial if teacher else request.trial)
        number, point = trial.number, trial.params
        inherited = study.record.settings

    no_limits = {"time": None, "trials": None, "train": TrainSettings()}
    settings = request.overrides.applied(inherited.model_copy(update=no_limits))
    owner = study.folder if study else request.weights or Path()
    require_functions(settings, request.overrides, owner)
    weights = source.folder.absolute() if source else None
    return Choice(
        study=study,
        trial=number,
        point=point,
        settings=settings,
        weights=weights,
        card=card,
        teacher=teacher,
    )


def _card_with_weights(source: FoundModel) -> Card:
    """Return a model's card. Refuse a model whose weights cannot be loaded for training."""
    card = source.card
    if len(card.members) > 1 or not (source.folder / FORMATS[DEFAULT_FORMAT].file).exists():
        raise HparamError(
            f"{source.folder} is an ensemble, or is not a SavedModel, so training cannot start "
            f"from its weights. Give {option('from_model')} a trial, or one trial's SavedModel."
        )
    return card
