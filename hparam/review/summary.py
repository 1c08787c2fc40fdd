"""What `hparam show` and the report say about a study. The fields are the keys of its JSON."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal, get_args

from hparam.base.lock import LockOwner
from hparam.base.messages import skipping_damage
from hparam.base.records import Record
from hparam.policy.strategy import State
from hparam.review import verdicts
from hparam.review.advice import Advice, gather
from hparam.review.effects import Band, effects_of
from hparam.review.outlook import Limit, further_limit, outlook
from hparam.review.shipping import Recommendation, recommend
from hparam.schema.schema import Schema, Windows
from hparam.space.keras_code import keras_code
from hparam.study.records import EnsembleRecord, Result, Seasonal, repetitions
from hparam.study.stored import StoredStudy, Trial


class Summary(Record):
    """A study's results. The commands' reference explains each field."""

    study: str
    objective: str
    direction: Literal["minimize", "maximize"]
    counts: dict[State, int]
    is_live: bool
    best: Trial | None
    folds: int
    validation: Result | None
    test: Result | None
    ensemble: EnsembleRecord | None
    ship: Recommendation | None
    rows_trained: int
    constant: dict[str, Result]
    last_value: dict[str, Result]
    seasonal: Seasonal | None
    windows: Windows | None
    unit: str | None
    warnings: list[str]
    effects: dict[str, list[Band]]
    advice: list[Advice]
    continue_with: Limit | None

    def repetitions(self, split: str) -> dict[str, Result]:
        """Return a forecast's baselines on a split, by what they repeat."""
        return repetitions(self.last_value, self.seasonal, split)

    ranking: list[int]
    trials: list[Trial]

    @property
    def ranked(self) -> list[Trial]:
        by_number = {trial.number: trial for trial in self.trials}
        return [by_number[number] for number in self.ranking]


@dataclass(frozen=True, kw_only=True, slots=True)
class TrialDetails(Trial):
    """What `hparam show --trial` says about a trial."""

    keras: str | None
    """Lines of Python that build the same network, if Keras's own layers are enough for it."""


class Comparison(Record):
    """What `hparam show A B` says: the summaries, and whether their scores are of the same rows."""

    same_data: bool
    same_split: bool
    studies: list[Summary]


def summarise(study: StoredStudy) -> Summary:
    record, best = study.record, study.best
    states = [trial.state for trial in study.trials]

    effects = effects_of(study)
    ship, warnings, advice = None, [], []
    if warning := verdicts.short_time_warning(study):
        warnings = [warning]
    elif best:
        ship = recommend(study, best)
        warnings = verdicts.warnings_about(study, best)
        advice = [*gather(study, best, effects), *outlook(study, best)]

    return Summary(
        study=str(study.folder),
        objective=study.objective.name,
        direction="maximize" if study.objective.maximize else "minimize",
        counts={state: states.count(state) for state in get_args(State)},
        is_live=LockOwner.of(study.path) is not None,
        best=as_shown(study, best) if best else None,
        folds=record.n_folds,
        validation=study.trial_record(best).validation if best else None,
        test=study.test_result(best) if best else None,
        ensemble=study.ensemble(),
        ship=ship,
        rows_trained=study.rows_trained,
        constant=record.constant,
        last_value=record.last_value,
        seasonal=record.seasonal,
        windows=record.data_schema.windows,
        unit=_unit(record.data_schema),
        warnings=[*record.warnings, *warnings],
        effects={name: effect.bands for name, effect in effects.items()},
        advice=advice,
        continue_with=further_limit(study),
        ranking=[trial.number for trial in study.ranked],
        trials=[as_shown(study, trial) for trial in study.trials],
    )


def compare(studies: Sequence[StoredStudy]) -> Comparison:
    first, *others = studies
    return Comparison(
        same_data=all(_has_same_data(first, other) for other in others),
        same_split=all(_held_out_targets(first) == _held_out_targets(x) for x in others),
        studies=[summarise(study) for study in studies],
    )


def details_of(study: StoredStudy, trial: Trial) -> TrialDetails:
    keras = None
    if not study.record.settings.code.model:
        with skipping_damage():
            keras = keras_code(study.family.at(trial.params), study.record.n_folds)
    return TrialDetails(**asdict(as_shown(study, trial)), keras=keras)


def as_shown(study: StoredStudy, trial: Trial) -> Trial:
    """Return the trial with its model's path under the study's folder as the user named it."""
    if trial.model is None:
        return trial
    return replace(trial, model=study.folder.path / trial.model.relative_to(study.path))


def _unit(schema: Schema) -> str | None:
    """Return the kind of the independent unit, if it is known."""
    if schema.windows:
        return "time"
    return schema.unit.kind if schema.unit else None


def _has_same_data(one: StoredStudy, other: StoredStudy) -> bool:
    """Return whether both began with the same table, or with data sets of the same arrays."""
    digest = one.record.table_digest
    is_same_table = digest is not None and digest == other.record.table_digest
    return is_same_table or _splits(one) == _splits(other)


def _splits(study: StoredStudy) -> dict[str, str]:
    return {part: x for part, x in study.record.fingerprint.items() if part.endswith(" split")}


def _held_out_targets(study: StoredStudy) -> dict[str, str]:
    """Return the hashes of the held-out targets. Those tell the rows, whatever the inputs."""
    arrays = [head.array for head in study.record.data_schema.heads.values()]
    parts = [f"{x!r} in the {split} split" for x in arrays for split in ("validation", "test")]
    return {part: digest for part, digest in _splits(study).items() if part in parts}
