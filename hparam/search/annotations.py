"""What Optuna is told beyond parameters and values, for the sake of its dashboard."""

import json
from typing import Any

import optuna

from hparam.base.messages import code_span
from hparam.study.folders import StudyFolder
from hparam.study.records import StudyRecord
from hparam.study.trials import Trial

_LONGEST_KEY = 512


def describe_study(study: optuna.Study, record: StudyRecord) -> None:
    import optuna_dashboard  # Slow, and only a new database needs it.

    objective = record.objective
    study.set_metric_names([objective.name])
    study.set_user_attr("training_rows", record.plan.rows_per_epoch)
    study.set_user_attr("value_of_a_constant", record.constant["validation"].value)
    goal = "higher" if objective.maximize else "lower"
    heads = [f"- {code_span(name)}: {head.kind}" for name, head in objective.heads.items()]
    lines = [
        f"## The validation {code_span(objective.name)}, where {goal} is better",
        f"A constant prediction scores {record.constant['validation'].value:.5g}. The heads are:",
        "\n".join(heads),
        "A step is a training row, and a trial reports its best value so far. Its `model` lies in "
        "the study's folder. Publish one with `hparam export --trial N`.",
    ]
    optuna_dashboard.save_note(study, "\n\n".join(lines))


def attributes_of(trial: Trial, folder: StudyFolder) -> dict[str, Any]:
    if trial.model is None:
        known = {name: getattr(trial, name) for name in ("reason", "n_parameters", "latency_ms")}
        return {name: fact for name, fact in known.items() if fact is not None}

    figures = {name: getattr(trial, name) for name in ("epochs", "seconds", "latency_ms")}
    for head, metrics in trial.metrics.items():
        figures |= {f"{head}.{name}": x for name, x in metrics.items() if x is not None}
    return {
        "reason": trial.reason,
        "n_parameters": trial.n_parameters,
        "model": trial.model.relative_to(folder.path).as_posix(),
        **{name[-_LONGEST_KEY:]: float(f"{figure:.5g}") for name, figure in figures.items()},
    }


def picture_of(trial: Trial, record: StudyRecord) -> dict[str, Any]:
    """Return what names an artifact. The dashboard draws it only when it is asked for it."""
    name = f"{record.id}-{trial.number}"
    picture = {"artifact_id": name, "filename": "training.svg", "mimetype": "image/svg+xml"}
    return {f"artifacts:{name}": json.dumps(picture | {"encoding": None})} if trial.model else {}
