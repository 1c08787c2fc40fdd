"""Has a student's teacher label rows. One such set, a lesson, is learnt in several passes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hparam.base.errors import HparamError, option
from hparam.data.split import Split, concatenated
from hparam.exporting.clues import stored_clues
from hparam.exporting.locate import FoundModel
from hparam.exporting.served import ServedModel, request_for
from hparam.policy.student import PASSES
from hparam.schema.schema import Rows
from hparam.scoring.intervals import Residuals
from hparam.study.records import Teacher, TrainingRecord
from hparam.study.sample import Sample
from hparam.study.stored import StoredStudy
from hparam.training.feed import Splits
from hparam.worker.session import Session


@dataclass
class Lessons:
    """A lesson depends only on the seed and on its start, so a resumed run makes it again."""

    teacher: Teacher
    record: TrainingRecord
    session: Session
    heartbeat: Callable[[], None]

    def __post_init__(self) -> None:
        study = StoredStudy.find(Path(self.teacher.study))
        if study.record.id != self.record.study_id:
            raise HparamError(
                f"{study.folder} is no longer the study that teaches this student. Restore it, or "
                f"start another training with {option('out')}."
            )
        weights = self.teacher.weights.items()
        folders = {FoundModel.of_trial(study, int(n)).folder: weight for n, weight in weights}
        self._model = ServedModel(folders)

    def due(self, splits: Splits, rows_seen: int) -> Splits:
        """Return `splits` with the lesson that follows so many rows of training."""
        start = rows_seen - rows_seen % (PASSES * self.teacher.lesson_rows)
        if splits.lesson and splits.origin == start:
            return splits
        lesson = self._lesson(splits.training, start)
        return replace(splits, lesson=lesson, origin=start, fits_in_memory=True)

    def _lesson(self, training: Split, start: int) -> Split:
        n_rows = self.teacher.lesson_rows
        random = np.random.default_rng([self.record.settings.seed, start])
        picks = random.choice(training.n_rows, min(n_rows, training.n_rows), replace=False)
        picks = np.resize(picks, n_rows)
        pieces = np.split(picks, range(training.block_rows, n_rows, training.block_rows))
        made_up = self.session.vary(map(training.take, pieces), start)
        return Split.of(concatenated(map(self._labelled, made_up)))

    def _labelled(self, rows: Rows) -> Rows:
        schema = self.record.data_schema.as_taught()
        labels = {schema.heads[name].array: x for name, x in self._predict(rows).items()}
        every = {**rows, **labels}
        return {x: np.asarray(every[x], schema.arrays[x].dtype) for x in schema.used_arrays}

    def _predict(self, rows: Rows) -> Rows:
        request = request_for(self._model.signature, rows, self.record.data_schema)
        return self._model(request, self.heartbeat)

    def residuals(self, split: Split) -> dict[str, Residuals]:
        """Return the teacher's residuals, widened by how far the student is from it on `split`."""
        if not self.teacher.residuals:
            return {}
        sample = Sample.of(self.record.data_schema, split.arrays)
        taught, learnt = (
            sample.pick(concatenated(map(predict, split.blocks())))
            for predict in (self._predict, self.session.learner.predict)
        )
        clues, widened = stored_clues(split.arrays, sample.schema), {}
        for (name, elements, targets), own in zip(sample.by_head(taught), learnt, strict=True):
            if residuals := self.teacher.residuals.get(name):
                imitation = Residuals.of(replace(elements, targets=targets), own, clues)
                widened[name] = residuals.model_copy(update={"imitation": imitation})
        return widened
