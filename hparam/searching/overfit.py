"""Has a worker check that the default model can memorise a batch, and explains it if not."""

from contextlib import closing

from hparam.base.errors import HparamError, listing
from hparam.base.scratch import scratch_folder
from hparam.pools import devices
from hparam.pools.local import LocalPool
from hparam.pools.pool import run_alone
from hparam.pools.resources import Resources
from hparam.runs.protocol import OverfitResult, OverfitTask
from hparam.runs.request import Request
from hparam.searching.new_study import create_study
from hparam.study.folders import StudyFolder


def check_overfitting(request: Request) -> OverfitResult:
    """Train the default model on one small batch, in a study that is then thrown away."""
    with scratch_folder() as scratch:
        folder = StudyFolder(scratch)
        study, _ = create_study(folder, request, Resources.detect())
        settings = devices.suited(study.record, study.statistics)
        task = OverfitTask(study=folder, functions=request.overrides.functions)
        placements = devices.for_trials(settings, 1)[:1]
        with closing(LocalPool(placements, folder.log, settings.hang_timeout)) as pool:
            try:
                return run_alone(pool, task, OverfitResult)
            except HparamError as error:
                raise HparamError(f"The default model cannot be trained: {error}") from None


def require_memorised(result: OverfitResult) -> None:
    """Raise HparamError, with the likely cause, unless every head was memorised."""
    missed = {name: head for name, head in result.heads.items() if not head.is_memorised}
    if not missed:
        return

    if any(head.loss is None for head in missed.values()):
        cure = "Its loss is not a number. Check your model and losses, or lower the learning rate."
    elif result.n_contradictions:
        cure = (
            f"{result.n_contradictions} rows have the same inputs as another but different "
            "targets, which no model can fit. Check that the inputs are the ones you meant."
        )
    else:
        cure = (
            "The rows are distinct, so the cause is in the model. Check that it reads every "
            "input and has trainable weights, and that space.width and "
            "space.learning_rate are not too low."
        )
    raise HparamError(
        f"The default model cannot memorise {listing(missed)} for {result.n_rows} training rows "
        f"in {result.n_steps:,} steps. {cure}"
    )
