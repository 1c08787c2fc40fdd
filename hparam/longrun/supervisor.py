"""Keeps a long training's worker going: passes on what it says, and replaces it if it dies."""

import logging
import tempfile
import time
from contextlib import closing
from pathlib import Path

from hparam.base import atomic, interruption, messages
from hparam.base.errors import HparamError
from hparam.longrun.choice import Request
from hparam.longrun.opening import create_training, resume_training
from hparam.pools import devices
from hparam.pools.local import LEFT, LocalPool
from hparam.pools.resources import Resources
from hparam.search.coordinator import MOST_DEATHS, SAVING_SECONDS
from hparam.settings.settings import Settings
from hparam.study.claim import claimed
from hparam.study.data_changes import WatchedDataset
from hparam.study.folders import TrainingFolder
from hparam.study.protocol import (
    Died,
    Failed,
    Finished,
    LogLine,
    LongTask,
    SaveAndExit,
    Saved,
    own_rank,
)

log = logging.getLogger(__name__)


def choose_out(out: Path | None, request: Request) -> TrainingFolder:
    if out is not None:
        return TrainingFolder(out)
    study = request.find_study()
    name = study.path.resolve().name if study else (request.data or Path()).absolute().stem
    return TrainingFolder(Path("exports", f"{name}-trained"))


def run_training(folder: TrainingFolder, request: Request, *, started: float) -> None:
    """`started` is the `time.time()` from which a time limit counts."""
    rank, _ = own_rank()
    functions = request.overrides.functions
    if rank > 0:  # The chief's worker passes on its record, and this process writes nothing there.
        log.info(f"Joining the training of {folder.out}, as process {rank}.")
        with tempfile.NamedTemporaryFile(suffix=".log") as own_log:
            task = LongTask(folder=folder.absolute(), functions=functions, deadline=None)
            _supervise(task, request.overrides.applied(), Path(own_log.name))
        return

    with (
        atomic.writing_to(folder.out),
        claimed(folder, "training", "--out"),
        messages.to_file(folder.log),
    ):
        if folder.exists():
            verb = "Resuming"
            record, data = resume_training(folder, request)
        else:
            verb = "Starting"
            record, data = create_training(folder, request)
        origin = "" if record.trial is None else f" of trial {record.trial}"
        log.info(f"{verb} {folder.out}, with the model {record.params.label}{origin}.")

        deadline = record.settings.time and started + record.settings.time
        task = LongTask(folder=folder.absolute(), functions=functions, deadline=deadline)
        _supervise(task, record.settings, folder.log, data)


def _supervise(
    task: LongTask, settings: Settings, log_file: Path, data: WatchedDataset | None = None
) -> None:
    placement = devices.for_one_model(settings, Resources.detect().n_cores)
    n_deaths, most_rows_saved, end = 0, 0, None
    most_deaths = MOST_DEATHS if own_rank()[1] == 1 else 1  # A team cannot take a newcomer in.
    with (
        closing(LocalPool([placement], log_file, settings.hang_timeout)) as pool,
        interruption.deferred() as stop,
    ):
        pool.submit(task)
        while end is None or time.monotonic() < end:
            if stop.is_requested and end is None:
                log.info("Saving. Interrupt again to stop at once.")
                pool.send(task, SaveAndExit())
                end = time.monotonic() + SAVING_SECONDS

            _, event = pool.poll() or (task, None)
            if data:
                data.check()
            match event:
                case LogLine(level, text):
                    log.log(level, text)
                case Saved(rows_seen) if rows_seen > most_rows_saved:
                    n_deaths, most_rows_saved = 0, rows_seen
                case Finished():
                    return
                case Died(reason) if reason == LEFT or stop.is_requested:
                    raise KeyboardInterrupt  # Perhaps another process of its team was stopped.
                case Died(reason) if (n_deaths := n_deaths + 1) < most_deaths:
                    log.warning(f"Training gets another worker, since {reason}.")
                    pool.submit(task)
                case Failed(reason, is_fatal=True):
                    raise HparamError(reason)
                case Died(reason) | Failed(reason):
                    raise HparamError(
                        f"Training stopped: {reason}. See {task.folder.log}, fix the cause, and "
                        "run the same command again to carry on from the last checkpoint."
                    )
