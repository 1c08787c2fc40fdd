"""A worker process: takes tasks from its standard input until that closes."""

import ctypes
import faulthandler
import gc
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from hparam.base.errors import HparamError
from hparam.base.records import Record
from hparam.study.protocol import (
    Failed,
    Finished,
    LongTask,
    OverfitTask,
    Placement,
    ScoreTask,
    Task,
    TrainTask,
)
from hparam.worker import runtime
from hparam.worker.pipe import CoordinatorPipe

_SET_PARENT_DEATH_SIGNAL = 1
_PREAMBLES = ("Graph execution error", "Detected at node", 'File "', "[[")
_libc = ctypes.CDLL(None)


def main() -> None:
    pipe = CoordinatorPipe()
    _arrange_endings(pipe)
    try:
        runtime.start_for_training(Placement.model_validate_json(sys.argv[1]))
    except HparamError as error:
        pipe.send(_failure(error))
        pipe.leave()
    import keras

    gc.freeze()  # Spares each later collection a walk over all of TensorFlow's own objects.
    while True:
        task = pipe.next_task()
        try:
            ending: Finished | Failed = Finished(_run(task, pipe))
        except Exception as error:
            with suppress(OSError):
                traceback.print_exc()
            ending = _failure(error)

        keras.backend.clear_session()
        if hasattr(_libc, "malloc_trim"):
            _libc.malloc_trim(0)
        pipe.send(ending)


def _arrange_endings(pipe: CoordinatorPipe) -> None:
    # A scheduler or a shutdown signals every process, not only the coordinator.
    signal.signal(signal.SIGTERM, lambda *_: pipe.ask_to_leave())
    # The log is to show where a crash happened, or where a worker hung when its pool asked.
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)

    if sys.platform == "linux":
        # The link sees the coordinator go too, but not while native code holds the interpreter.
        _libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        with suppress(OSError):  # Short of memory, the system should end a trial, not the search.
            Path("/proc/self/oom_score_adj").write_text("1000")


def _run(task: Task, pipe: CoordinatorPipe) -> Record | None:
    from hparam.worker import context, overfit, trial
    from hparam.worker.long_run.run import LongRun

    match task:
        case TrainTask():
            return trial.TrialRun(task, pipe).run()
        case ScoreTask():
            return context.run_scoring(task, pipe)
        case OverfitTask():
            return overfit.run_check(task, pipe)
        case LongTask():
            LongRun(task, pipe).run()
            return None


def _failure(error: Exception) -> Failed:
    if isinstance(error, HparamError):
        return Failed(str(error), is_fatal=True)

    # TensorFlow puts the traceback of a graph's making before what went wrong in running it.
    lines = [line.strip() for line in str(error).splitlines()]
    gist = [line for line in lines if not line.startswith(_PREAMBLES)]
    kind, text = type(error).__name__, " ".join(filter(None, gist))[:240]
    if isinstance(error, MemoryError) or kind == "ResourceExhaustedError":
        return Failed("it ran out of memory")

    ours = (sys.prefix, sys.base_prefix, str(Path(__file__).parent.parent), "<")
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f"{Path(f.filename).name}:{f.lineno}" for f in frames if not f.filename.startswith(ours)
    ]
    return Failed(f"{kind}: {text}" + "".join(f" (at {place})" for place in places[-1:]))


if __name__ == "__main__":
    main()
