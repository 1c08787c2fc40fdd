"""Carries out a worker's tasks: train one trial, or score one export."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from hparam.core.history import write_history
from hparam.core.protocol import Evaluated, ScoreTask, TrainTask, Verdict
from hparam.core.schedule import Schedule, Stop
from hparam.core.statistics import Statistics
from hparam.core.study_folder import Result, StudyFolder, StudyRecord, TrialRecord
from hparam.data.dataset import Dataset, open_dataset
from hparam.serving import savedmodel
from hparam.serving.served import ServedModel
from hparam.training.feed import feed
from hparam.training.learner import Learner
from hparam.training.loop import Hook, Progress, train

Ask = Callable[[Evaluated], Verdict]


@dataclass(frozen=True, slots=True)
class _Study:
    record: StudyRecord
    statistics: Statistics
    dataset: Dataset

    @classmethod
    def open(cls, folder: StudyFolder) -> Self:
        record = StudyRecord.load(folder.record)
        dataset = open_dataset(folder.dataset_path(record), record.settings.head_weights)
        return cls(record, Statistics.load(folder.statistics), dataset)


def run_trial(task: TrainTask, ask: Ask) -> Result:
    """Train, then fill the attempt's folder with the best model, the history and the record."""
    study = _Study.open(task.study)
    record, splits = study.record, study.dataset.splits
    schema, plan = record.data_schema, record.plan

    learner = Learner(schema, study.statistics, task.params, record.settings.optimizer, task.seed)
    progress, stop = train(
        learner,
        feed(
            splits["training"], schema, plan, seed=task.seed, fits_in_memory=record.fits_in_memory
        ),
        splits["validation"],
        learning_rate=task.params.learning_rate,
        plan=plan,
        objective=record.objective,
        hooks=[_reporting_to(ask)],
        deadline=task.deadline,
    )

    result = Result.of(progress.best.scores, record.objective)
    savedmodel.save(learner.averaged, task.folder.model)
    write_history(progress.history, task.folder.history)
    TrialRecord(
        number=task.number,
        params=task.params,
        seed=task.seed,
        stop=stop,
        validation=result,
        best_epoch=progress.best.epoch,
        epochs=progress.history[-1].epoch,
        seconds=progress.history[-1].seconds,
        n_parameters=learner.averaged.n_parameters,
    ).save(task.folder.record)
    return result


def _reporting_to(ask: Ask) -> Hook:
    def report(progress: Progress, schedule: Schedule) -> Schedule:
        evaluated = Evaluated(
            rows_seen=progress.history[-1].rows_seen,
            best=progress.best.value,
            batch_size=schedule.batch_size,
            learning_rate=schedule.learning_rate,
        )
        if ask(evaluated).prune and not schedule.stop:
            return replace(schedule, stop=Stop.PRUNED)
        return schedule

    return report


def run_scoring(task: ScoreTask) -> Result:
    study = _Study.open(task.study)
    split, record = study.dataset.splits[task.split], study.record
    scores = ServedModel(task.model).score(split, record.data_schema, study.statistics)
    return Result.of(scores, record.objective)
