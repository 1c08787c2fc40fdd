"""Chooses a student's size. That takes a worker, since models have to be built and timed."""

from bisect import bisect_left
from dataclasses import dataclass

from hparam.base import atomic
from hparam.base.errors import HparamError
from hparam.base.messages import figure
from hparam.data.dataset import Dataset
from hparam.models.network import Blueprint, count_parameters
from hparam.policy.student import Sizes
from hparam.schema.statistics import Statistics
from hparam.settings.functions import Functions
from hparam.space.architecture import Family
from hparam.space.dimensions import Point
from hparam.space.parameters import Params
from hparam.study.folders import TrainingFolder
from hparam.study.records import TrainingRecord
from hparam.study.sample import choose_rows
from hparam.worker.pipe import CoordinatorPipe
from hparam.worker.session import Session, blueprint_of
from hparam.worker.timing import time_untrained

_LATENCY_MARGIN = 1.1  # Two timings of one model can differ by this factor.


@dataclass(frozen=True)
class Sizing:
    folder: TrainingFolder
    record: TrainingRecord
    statistics: Statistics
    functions: Functions
    dataset: Dataset
    pipe: CoordinatorPipe

    def settle(self) -> TrainingRecord:
        """Save the training's record with the student's size, and return it."""
        teacher = self.record.teacher
        assert teacher
        point = self._choose(teacher.usual_parameters)
        params = self._blueprint(point).params
        self.pipe.say(f"The student is {params.label}, with {self._n_parameters(point):,} weights.")

        teacher = teacher.model_copy(update={"is_student_sized": True})
        record = self.record.model_copy(update={"params": params, "teacher": teacher})
        record.save(self.folder.record)
        return record

    def _choose(self, usual: int | None) -> Point:
        """Return the widest student that is within the limits, and if possible `usual` weights."""
        sizes = Sizes.below(self.record.params.point, self.record.settings.space.fixed())
        narrower = sizes.narrower
        if usual:
            first = bisect_left(narrower, True, key=lambda x: self._n_parameters(x) <= usual)
            narrower = narrower[first:]

        points = [*narrower, *sizes.leaner]
        first = bisect_left(points, True, key=lambda x: self._excess(x) is None)
        if first == len(points):
            atomic.remove(self.folder.record)  # Then the same folder can take another limit.
            raise HparamError(f"Even the smallest student {self._excess(points[-1])}. Raise that.")
        return points[first]

    def _excess(self, point: Point) -> str | None:
        """Say which limit a model is over, if any."""
        self.pipe.heartbeat()
        settings = self.record.settings
        max_parameters, max_ms = settings.max_parameters, settings.max_latency_ms
        if max_parameters and (n_parameters := self._n_parameters(point)) > max_parameters:
            return f"has {n_parameters:,} weights, and max_parameters is {max_parameters:,}"
        if max_ms and (ms := _LATENCY_MARGIN * self._latency_ms(point)) > max_ms:
            return f"may take {figure(ms, 2)} ms, and max_latency_ms is {max_ms:g}"
        return None

    def _n_parameters(self, point: Point) -> int:
        return count_parameters(self._blueprint(point))

    def _latency_ms(self, point: Point) -> float:
        record, params = self.record, self._blueprint(point).params
        session = Session(
            record, self.statistics, params, plan=record.plan, functions=self.functions, seed=0
        )
        training = self.dataset.splits["training"]
        probe = choose_rows(record.data_schema, next(training.blocks()))
        return time_untrained(record, session, self.folder.path / "student", probe, training)

    def _blueprint(self, point: Point) -> Blueprint:
        family = Family(
            schema=self.record.data_schema,
            statistics=self.statistics,
            is_built_in=not self.record.settings.code.model,
        )
        params = Params.at(family.in_effect(point))
        return blueprint_of(self.record, self.statistics, params, self.functions)
