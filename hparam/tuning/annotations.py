"""What Optuna is told beyond parameters and values, for the sake of its dashboard."""

import json

import optuna

from hparam.core.messages import code_span
from hparam.core.study_folder import StudyFolder, StudyRecord
from hparam.tuning.trials import Trial


def describe_study(study: optuna.Study, record: StudyRecord) -> None:
    import optuna_dashboard  # Slow, and only a new database needs it.

    objective = record.objective
    study.set_metric_names([objective.name])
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


def describe_trial(
    in_optuna: optuna.Trial, trial: Trial, folder: StudyFolder, record: StudyRecord
) -> None:
    in_optuna.set_user_attr("reason", trial.reason)
    if trial.model is None:
        return

    figures = {name: getattr(trial, name) for name in ("epochs", "seconds", "latency_ms")}
    for head, metrics in trial.metrics.items():
        figures |= {f"{head}.{name}": x for name, x in metrics.items() if x is not None}
    for name, figure in figures.items():
        in_optuna.set_user_attr(name[-512:], float(f"{figure:.5g}"))  # The longest key allowed.
    in_optuna.set_user_attr("n_parameters", trial.n_parameters)
    in_optuna.set_user_attr("model", trial.model.relative_to(folder.path).as_posix())

    storage, trial_id, settings = in_optuna.storage, in_optuna._trial_id, record.settings
    excesses = settings.excesses(trial.n_parameters or 0, trial.latency_ms or 0)
    for limit, excess in excesses.items():
        if getattr(settings, limit) and limit not in storage.get_trial(trial_id).constraints:
            in_optuna.set_constraint(limit, excess)  # TPE then steers by how far over it is.

    # Only the artifact's name is stored. The dashboard draws the picture when it is asked for it.
    name = f"{record.id}-{trial.number}"
    picture = {"artifact_id": name, "filename": "training.svg"}
    picture |= {"mimetype": "image/svg+xml", "encoding": ""}
    storage.set_trial_system_attr(trial_id, f"artifacts:{name}", json.dumps(picture))
