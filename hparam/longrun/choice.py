"""Which model a long training is of, and whose weights it starts from."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hparam.base.errors import HparamError, listing
from hparam.export import formats
from hparam.export.card import Card
from hparam.policy.search_space import SearchSpace
from hparam.review.models import FoundModel, find_model
from hparam.review.study import Study, record_of, trial_of
from hparam.schema.statistics import Statistics
from hparam.search.opening import digest_of
from hparam.settings.overrides import Overrides
from hparam.settings.settings import Settings, TrainSettings
from hparam.settings.space import Params, Point
from hparam.study.consistency import require_functions
from hparam.study.folders import STUDIES, StudyFolder
from hparam.study.records import StudyRecord


@dataclass(frozen=True, kw_only=True, slots=True)
class Request:
    """What the user asked for this time. A training that exists supplies the rest."""

    study: Path | None
    trial: int | None
    data: Path | None
    targets: list[str]
    weights: Path | None
    overrides: Overrides

    def find_study(self) -> Study | None:
        """Return the study that is named, or owns the weights, or is of the data that is named."""
        if self.study:
            return Study(StudyFolder.find(self.study))
        has_own_model = self.weights or "space" in self.overrides.values
        if self.data and has_own_model and self.trial is None:
            return None
        if self.weights and (owner := find_model(self.weights).study):
            return owner
        if self.data is None:
            return Study(StudyFolder.find(None))

        found = _studies_of(self.data, self.targets)
        if len(found) > 1:
            raise HparamError(f"{self.data} has several studies. Name one of: {listing(found)}.")
        if not found and self.trial is not None:
            raise HparamError(
                f"No study under {STUDIES}/ is of {self.data}. Name the one that has that trial."
            )
        return Study(found[0]) if found else None


def _studies_of(data: Path, targets: list[str]) -> list[StudyFolder]:
    """A table is known by what it holds, and a data set by its place."""
    studies, found = StudyFolder.all(), []
    digest = digest_of(data) if studies and data.is_file() else None
    for study in studies:
        with suppress(HparamError):  # A study that cannot be read is no candidate.
            record = StudyRecord.load(study.record)
            is_its_table = digest and digest == record.table_digest
            is_its_data = is_its_table or study.dataset_path(record).resolve() == data.resolve()
            if is_its_data and targets in ([], record.targets):
                found.append(study)
    return found


@dataclass(frozen=True, kw_only=True, slots=True)
class Choice:
    study: Study | None
    trial: int | None
    point: Point
    """The parameters of that trial, if there is one."""
    settings: Settings
    weights: Path | None
    card: Card | None
    """That of the weights."""

    def params(self, statistics: Statistics, n_rows: int) -> Params:
        """A value that the settings fix overrides the trial's."""
        fixed = {}
        for name, dimension in self.settings.space.given().items():
            if isinstance(dimension, list) and len(dimension) == 1:
                fixed[name] = dimension[0]
            elif not self.point:
                raise HparamError(
                    f"space.{name} has several values, but hparam train trains one model. Give it "
                    "one, or name a study to take it from."
                )
        default = SearchSpace.fit(self.settings, statistics, n_rows).initial_trials[0]
        return Params.at(default | self.point | fixed)


def choose(request: Request) -> Choice:
    study, source = request.find_study(), find_model(request.weights) if request.weights else None
    card = _card_with_weights(source) if source else None

    number, point, inherited = None, {}, Settings()
    if card and request.study is None and request.trial is None:
        number, point, inherited = (
            card.members[0].trial,
            card.members[0].params.point,
            card.settings,
        )
    elif study:
        trial = trial_of(study, request.trial)
        number, point, inherited = trial.number, trial.params, record_of(study).settings

    no_limits = {"time": None, "trials": None, "train": TrainSettings()}
    settings = request.overrides.applied(inherited.model_copy(update=no_limits))
    require_functions(
        settings, request.overrides, study.path if study else request.weights or Path()
    )
    weights = source.folder.absolute() if source else None
    return Choice(
        study=study, trial=number, point=point, settings=settings, weights=weights, card=card
    )


def _card_with_weights(source: FoundModel) -> Card:
    card = source.card()
    if len(card.members) > 1 or not (source.folder / formats.named("savedmodel").file).exists():
        raise HparamError(
            f"{source.folder} is an ensemble, or is no SavedModel, so its weights cannot be taken. "
            "Give --from a trial, or one trial's SavedModel."
        )
    return card
