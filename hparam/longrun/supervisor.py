"""Runs a long training in a worker, logs what the worker says, and replaces it if it dies."""

import logging
import math
import tempfile
import time
from contextlib import closing
from pathlib import Path

from hparam.base import interruption
from hparam.base.errors import HparamError, listing
from hparam.longrun import successors
from hparam.longrun.choice import TrainRequest
from hparam.longrun.new_training import create_training
from hparam.longrun.recovery import resume_training
from hparam.pools import devices
from hparam.pools.local import TOLD_TO_STOP, LocalPool
from hparam.pools.pool import SAVING_SECONDS, Retries
from hparam.pools.resources import Resources
from hparam.runs.data_changes import WatchedDataset
from hparam.runs.protocol import (
    Died,
    Failed,
    Finished,
    LogLine,
    LongTask,
    SaveAndExit,
    Saved,
    own_rank,
)
from hparam.schema.statistics import Statistics
from hparam.settings.settings import Settings
from hparam.study.folders import TrainingFolder
from hparam.study.records import TrainingRecord

log = logging.getLogger(__name__)


def choose_out(out: Path | None, request: TrainRequest) -> TrainingFolder:
    """Return the folder that `--out` names, or else its default."""
    if out is not None:
        return TrainingFolder(out)
    study = request.find_study()
    name = study.name if study else Path(request.data or ".").absolute().stem
    suffix = "student" if request.distill else "refit" if request.refit else "trained"
    if request.refit and request.overrides.applied().train.include_test:
        suffix = "refit-all"
    return TrainingFolder(Path("exports", f"{name}-{suffix}"))


def run_training(folder: TrainingFolder, request: TrainRequest, *, started: float) -> None:
    """Create or resume the training in `folder`. A time limit counts from `started`."""
    if request.succeeds_study:
        successors.require_plain(request, is_student=request.distill)
    rank, _ = own_rank()
    functions = request.overrides.functions
    if rank > 0:  # This process gets the record from the chief, and never writes to the folder.
        log.info(f"Joining the training of {folder.out}, as process {rank}.")
        with tempfile.NamedTemporaryFile(suffix=".log") as own_log:
            task = LongTask(folder=folder.absolute(), functions=functions)
            _supervise(task, request.overrides.applied(), Path(own_log.name))
        return

    with folder.locked():
        if folder.exists():
            verb = "Resuming"
            record, data = resume_training(folder, request)
        else:
            verb = "Starting"
            record, data = create_training(folder, request)
        log.info(f"{verb} {folder.out}, {_purpose(record)}.")

        deadline = started + (record.settings.time or math.inf)
        task = LongTask(folder=folder.absolute(), functions=functions, deadline=deadline)
        statistics = Statistics.load(folder.statistics)
        # More threads would slow such a model down, and their waiting would count as its latency.
        is_tiny = record.predecessor and statistics.kind == "flat"
        settings, n_cores = devices.suited(record, statistics), 1 if is_tiny else None
        _supervise(task, settings, folder.log, data, n_cores)
        if record.predecessor and not record.has_learnt_test:
            successors.tell_study(folder, record)


def _purpose(record: TrainingRecord) -> str:
    if record.teacher:
        trials = record.teacher.weights
        teacher = "trial" if len(trials) == 1 else "the ensemble of trials"
        return f"to imitate {teacher} {listing(trials)}"
    origin = "" if record.trial is None else f" of trial {record.trial}"
    return f"with the model {record.params.label}{origin}"


def _supervise(
    task: LongTask,
    settings: Settings,
    log_file: Path,
    data: WatchedDataset | None = None,
    n_cores: int | None = None,
) -> None:
    """Have a worker run the task to its end, in `hparam.worker.longrun`."""
    placement = devices.for_one_model(settings, n_cores or Resources.detect().n_cores)
    _, n_processes = own_rank()
    retries = Retries() if n_processes == 1 else Retries(limit=0)  # A new replica cannot join.
    end_of_saving = math.inf
    with (
        closing(LocalPool([placement], log_file, settings.hang_timeout)) as pool,
        interruption.deferred() as stop,
    ):
        pool.submit(task)
        while time.monotonic() < end_of_saving:
            if stop.is_requested and end_of_saving == math.inf:
                log.info("Saving. Interrupt again to stop at once.")
                pool.send(task, SaveAndExit())
                end_of_saving = time.monotonic() + SAVING_SECONDS

            _, event = pool.poll() or (task, None)
            if data:
                data.check()
            match event:
                case LogLine(level, text):
                    log.log(level, text)
                case Saved():
                    retries.note_checkpoint(event)
                case Finished():
                    return
                case Died(reason) if reason == TOLD_TO_STOP or stop.is_requested:
                    raise KeyboardInterrupt  # Perhaps another replica's process was stopped.
                case Died(reason) if retries.allow_after(event):
                    log.warning(f"Training gets another worker, since {reason}.")
                    pool.submit(task)
                case Failed(reason, is_fatal=True):
                    raise HparamError(reason)
                case Died(reason) | Failed(reason):
                    raise HparamError(
                        f"Training stopped: {reason}. See {task.folder.log}, fix the cause, and "
                        "run the same command again to resume from the last checkpoint."
                    )
