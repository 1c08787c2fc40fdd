"""A student: one small model that learns to imitate a study's model, its teacher."""

import math

from hparam.data.joined import with_validation_joined
from hparam.data.split import BUFFER_BYTES, Split
from hparam.exporting.locate import FoundModel
from hparam.longrun.choice import Choice, TrainRequest
from hparam.policy import student
from hparam.policy.budget import Budget
from hparam.policy.schedule import SchedulePlan
from hparam.policy.workload import Workload
from hparam.runs.describing import ModelData, workload_of
from hparam.settings.settings import ScheduleSettings, Settings
from hparam.space.parameters import Params
from hparam.study.records import Teacher, TrainingRecord
from hparam.study.stored import StoredStudy

_NEVER = 2**62  # More rows than any run trains on.


def as_student(
    record: TrainingRecord, request: TrainRequest, choice: Choice, data: ModelData
) -> TrainingRecord:
    """Change a new training's record, so that it learns from its teacher and publishes once.

    Its size is still the first choice. A worker narrows that down.
    """
    assert choice.study
    assert choice.teacher
    card, given = choice.teacher.card, request.overrides.applied()
    dataset = with_validation_joined(data.dataset)
    training = dataset.splits["training"]
    workload = workload_of(dataset, data.statistics, record.settings)

    n_rows = _usual_length(choice.study, choice.teacher, workload, record.settings)
    epochs = given.train.epochs or (None if given.time else n_rows / training.n_rows)
    train = record.settings.train.model_copy(update={"epochs": epochs})
    # The study's space and schedule were for trials, which learn noisy targets.
    changes = {"train": train, "space": given.space, "schedule": given.schedule}
    settings = record.settings.model_copy(update=changes)

    plan = _plan(given.schedule, workload, training, epochs)

    n_parameters = sum(member.n_parameters for member in card.members)
    has_limit = given.max_parameters or given.max_latency_ms
    teacher = Teacher(
        study=str(choice.study.path),
        thresholds=card.thresholds,
        residuals=card.residuals,
        weights=choice.teacher.weights,
        lesson_rows=plan.rows_per_evaluation,
        usual_parameters=None if has_limit else math.ceil(student.SHARE_OF_WEIGHTS * n_parameters),
    )
    return record.model_copy(
        update={
            "teacher": teacher,
            "settings": settings,
            "params": Params.at(student.first_choice(choice.point, workload)),
            "plan": plan,
            "rows_per_export": _NEVER,
            "has_validation": False,
        }
    )


def _usual_length(
    study: StoredStudy, teacher: FoundModel, workload: Workload, settings: Settings
) -> float:
    """Return the rows to train on: those of the teacher's trials, or of a few units if more.

    Those units are never more than the whole search trained on, with all its folds.
    """
    epochs = sum(study.trial(int(number)).epochs or 0 for number in teacher.weights)
    least = student.UNITS * Budget.fit(workload, settings).unit_rows
    searched = study.rows_trained * study.record.n_folds
    return max(epochs * study.record.plan.rows_per_epoch, min(least, searched))


def _plan(
    given: ScheduleSettings, workload: Workload, training: Split, epochs: float | None
) -> SchedulePlan:
    """Return a schedule that evaluates after each pass over a lesson, and never cuts the rate."""
    row_bytes = training.row_bytes + 8 * workload.schema.n_outputs
    lesson_rows = min(student.MAX_LESSON_ROWS, math.ceil(BUFFER_BYTES / row_bytes))
    if epochs:  # Equal lessons, so that none is labelled for only a few passes.
        n_labelled = epochs * training.n_rows / student.PASSES
        lesson_rows = math.ceil(n_labelled / math.ceil(n_labelled / lesson_rows))

    settings = given.model_copy(update={"detector": "slope", "max_cuts": 0})
    n_rows, has_grid = student.PASSES * lesson_rows, workload.kind == "grid"
    plan = SchedulePlan.fit(settings, n_rows, 0, training.row_values, has_grid=has_grid)
    whole_batches = plan.max_batch_size * math.ceil(lesson_rows / plan.max_batch_size)
    return plan.model_copy(
        update={"rows_per_epoch": training.n_rows, "rows_per_evaluation": whole_batches}
    )
