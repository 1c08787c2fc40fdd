"""What a running search knows of its trials. All of it can be read again from their folders."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from hparam.base.errors import HparamError
from hparam.policy.schedule import Stop
from hparam.policy.search_space import Role
from hparam.policy.strategy import Standing, Train
from hparam.searching.limits import within_limits
from hparam.searching.sampling import Sampler, derive_seed
from hparam.searching.survey import plan_survey
from hparam.space.dimensions import Point
from hparam.space.parameters import Params
from hparam.study.folders import TrialFolder, by_number
from hparam.study.records import Entry, TrialRecord
from hparam.study.stored import (
    StoredStudy,
    Trial,
    as_trial,
    best_of,
    history_of,
    read_ending,
    screening_of,
)


class Asked(NamedTuple):
    """The parameters of a trial that was enqueued with Optuna's tools, or begun and then lost."""

    params: Point
    is_enqueued: bool


class Ledger:
    """Keeps each trial's latest record, and gives the strategy and the sampler their views."""

    def __init__(self, study: StoredStudy) -> None:
        self._study = study
        self._sampler = Sampler(study)
        self._standings: dict[int, Standing] = {}
        self.records: dict[int, Entry] = {}
        self.trials: dict[int, Trial] = {}
        self.best: Trial | None = None

        for path in by_number(study.folder.trials).values():
            self.note(read_ending(TrialFolder(path)))
        for number in by_number(study.folder.attempts):
            with suppress(HparamError):  # Without its entry, a trial is planned again.
                entry = Entry.load(study.folder.entry(number))
                if number not in self.trials or (self.is_paused(number) and entry.is_finalist):
                    self.note(entry)

    @property
    def standings(self) -> Sequence[Standing]:
        return [self._standings[number] for number in sorted(self._standings)]

    @property
    def n_tried(self) -> int:
        """How many trials have had a result, if only that of their screening."""
        return sum(x.state != "running" or x.loss < math.inf for x in self._standings.values())

    def is_paused(self, number: int) -> bool:
        return number in self.trials and self.trials[number].state == "paused"

    def entry_for(self, work: Train, asked: Asked) -> Entry:
        """Return what a trial is to do."""
        if known := self.records.get(work.number):
            role, params = known.role, known.params
        else:
            role, params = self._choose(work.number, asked)
        return Entry(
            number=work.number,
            params=params,
            role=role,
            length=work.length,
            is_finalist=work.is_finalist,
        )

    def _choose(self, number: int, asked: Asked) -> tuple[Role, Params]:
        space = self._study.record.search_space
        given = {name: value for name, value in asked.params.items() if name in space.dimensions}
        role, planned = self._plan(number)
        point = self._sampler.propose(number, planned | given)
        if not given and role not in ("enqueued", "grid"):  # The user's own are tried as they are.
            point = within_limits(point, self._study, self.trials.values())
        return "enqueued" if asked.is_enqueued else role, Params.at(point)

    def _plan(self, number: int) -> tuple[Role, Point]:
        """Return why a trial is run, and those of its parameters that are not left to TPE."""
        initial_trials = self._study.record.search_space.initial_trials
        if number < len(initial_trials):
            return initial_trials[number].role, initial_trials[number].point

        if sizes := self._survey.get(number):
            for standing in sorted(self.standings, key=lambda standing: standing.loss):
                point = self.trials[standing.number].params
                if standing.loss < math.inf and sizes.keys() <= point.keys():
                    return "resized", point | sizes
        return "sampled", {}

    @cached_property
    def _survey(self) -> dict[int, Point]:
        return plan_survey(self._study.record)

    def note(self, record: Entry) -> Trial:
        """Take in a trial's entry as it starts, or its record as it pauses or ends."""
        number, folder = record.number, self._study.folder.absolute()
        trial = as_trial(record, folder)
        loss = self._standings[number].loss if number in self._standings else math.inf
        length = record.length
        if isinstance(record, TrialRecord):
            length = length and length * record.share_of_course
            loss = self._screening_loss(record)

        self._sampler.begin(record)
        if trial.state != "running":
            self._sampler.tell(record, loss if math.isfinite(loss) else None)
        self.records[number], self.trials[number] = record, trial
        self._standings[number] = Standing(
            number=number,
            state=trial.state,
            is_from_recipe=record.role in ("default", "portfolio"),
            body=record.params.body,
            loss=loss,
            length=length,
            is_finalist=record.is_finalist,
        )
        if trial.state != "running":
            self.best = best_of(self.trials.values(), self._study.objective)
        return trial

    def _screening_loss(self, record: TrialRecord) -> float:
        if record.stop.is_over_limit:
            return math.inf
        history = history_of(self._study.folder.trial(record.number, record.params))
        screening = screening_of(history, self._study.record)
        if screening is None:
            return math.inf
        return -screening["value"] if self._study.objective.maximize else screening["value"]

    def pruned(self, number: int) -> TrialRecord:
        """Return the record that ends a paused trial."""
        record = self.records[number]
        assert isinstance(record, TrialRecord)
        return record.model_copy(update={"stop": Stop.PRUNED})

    def seed(self, number: int) -> int:
        """Return a trial's seed. It depends on its parameters and how often they were tried."""
        params = self.trials[number].params
        n_repeats = sum(t.params == params for t in self.trials.values() if t.number < number)
        return derive_seed(self._study.record.settings.seed, sorted(params.items()), n_repeats)
