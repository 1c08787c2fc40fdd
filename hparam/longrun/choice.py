"""Which model a long training is of, and whose weights it starts from."""

from dataclasses import dataclass
from pathlib import Path

from hparam.core.agenda import Agenda
from hparam.core.errors import HparamError
from hparam.core.overrides import Overrides
from hparam.core.settings import Settings, TrainSettings
from hparam.core.space import Params, Point
from hparam.core.statistics import Statistics
from hparam.core.study_folder import STUDIES, StudyFolder
from hparam.review.models import FoundModel, find_model
from hparam.review.study import Study, record_of, trial_of
from hparam.serving import formats
from hparam.serving.card import Card
from hparam.tuning.consistency import require_functions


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
        """Data with a model of its own, in the settings or as weights, needs no study."""
        has_own_model = (
            "space" in self.overrides.values or self.weights or not any(STUDIES.glob("*"))
        )
        if self.study is None and self.trial is None and self.data and has_own_model:
            return None
        if self.study is None and self.weights and (owner := find_model(self.weights).study):
            return owner
        return Study(StudyFolder.find(self.study))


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
        default = Agenda.fit(self.settings, statistics, n_rows).openers[0]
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
