"""A worker process: takes tasks from its standard input until that closes."""

import gc
import os
import queue
import sys
import threading
import traceback
from typing import IO, Any

from hparam.core import protocol
from hparam.core.errors import HparamError
from hparam.core.protocol import Evaluated, Failed, Finished, TrainTask, Verdict
from hparam.training import runtime


def main() -> None:
    # Events get the real standard output to themselves. Whatever is printed goes to the log.
    outbox = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(sys.stdin.buffer, inbox), daemon=True).start()

    runtime.start_for_training()
    import keras

    from hparam.runs.context import run_scoring
    from hparam.runs.trial import run_trial

    def ask(evaluated: Evaluated) -> Verdict:
        protocol.send(outbox, evaluated)
        verdict: Verdict = inbox.get()
        return verdict

    gc.freeze()  # Spares each later collection a walk over all of TensorFlow's own objects.
    while True:
        task = inbox.get()
        try:
            result = run_trial(task, ask) if isinstance(task, TrainTask) else run_scoring(task)
        except Exception as error:
            traceback.print_exc()
            protocol.send(outbox, _failure(error))
        else:
            protocol.send(outbox, Finished(result))
        keras.backend.clear_session()


def _listen(pipe: IO[bytes], inbox: queue.SimpleQueue[Any]) -> None:
    while (message := protocol.receive(pipe)) is not None:
        inbox.put(message)
    os._exit(0)  # The coordinator is gone, and nobody else can use what this worker makes.


def _failure(error: Exception) -> Failed:
    if isinstance(error, HparamError):
        return Failed(str(error), is_fatal=True)
    return Failed(f"{type(error).__name__}: {' '.join(str(error).split())}"[:300])


if __name__ == "__main__":
    main()
