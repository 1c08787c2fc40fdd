"""Which parameters set the best trials apart from the rest, by Optuna's PED-ANOVA."""

import warnings

from hparam.study.records import StudyRecord
from hparam.study.trials import Trial, ranked

LEAST_TRIALS = 10
TOP_SHARE = 0.2


def scored(record: StudyRecord, trials: list[Trial]) -> list[Trial]:
    """Rank those that have a value. A pruned one's is from earlier on, so only its rank is used."""
    return [trial for trial in ranked(trials, record.objective) if trial.value is not None]


def importances(record: StudyRecord, trials: list[Trial]) -> dict[str, float]:
    """Return shares that add up to 1, the largest first, or none if there are too few trials."""
    trials = scored(record, trials)
    varied = [n for n in record.search_space.dimensions if len({t.params[n] for t in trials}) > 1]
    if len(trials) < LEAST_TRIALS or not varied:
        return {}

    import optuna

    from hparam.search.sampling import distribution_of
    from hparam.search.storage import quiet_optuna

    space = {name: distribution_of(record.search_space.dimensions[name]) for name in varied}
    with quiet_optuna(), warnings.catch_warnings(action="ignore"):
        study = optuna.create_study()
        for rank, trial in enumerate(trials):
            params = {name: trial.params[name] for name in varied}
            study.add_trial(optuna.create_trial(params=params, distributions=space, value=rank))
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=TOP_SHARE)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
