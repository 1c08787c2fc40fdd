"""The entry point of a worker process. It runs the tasks from its pipe until that closes."""

import ctypes
import faulthandler
import gc
import itertools
import os
import platform
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from hparam.base import tensorflow_setup
from hparam.base.errors import IS_FROM_PYTHON, HparamError
from hparam.base.records import Record
from hparam.runs.protocol import (
    Failed,
    Finished,
    GpuTask,
    LongTask,
    OverfitTask,
    Placement,
    ScoreTask,
    Task,
    TrainTask,
)
from hparam.worker.pipe import CoordinatorPipe

_SET_PARENT_DEATH_SIGNAL = 1
_TASKS_PER_CLEARING = 16
_OBJECTS_PER_COLLECTION = 100_000  # Making a graph allocates many, and frees few until it ends.
_PREAMBLES = ("Graph execution error", "Detected at node", 'File "', "[[")
_libc = ctypes.CDLL(None)


def main() -> None:
    placement, descriptor = sys.argv[1:]
    pipe = CoordinatorPipe(int(descriptor))
    _handle_signals(pipe)
    gc.disable()  # Importing TensorFlow makes many objects, and no garbage.
    try:
        start_for_training(Placement.model_validate_json(placement))
    except HparamError as error:
        pipe.send(_failure(error))
        pipe.leave()
    import keras

    gc.freeze()  # Later garbage collections then skip those objects.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    gc.enable()
    for n_tasks in itertools.count(1):
        task = pipe.next_task()
        IS_FROM_PYTHON.set(task.is_from_python)
        try:
            ending: Finished | Failed = Finished(_run(task, pipe))
        except Exception as error:
            with suppress(OSError):
                traceback.print_exc()
            ending = _failure(error)

        if n_tasks % _TASKS_PER_CLEARING == 0:
            keras.backend.clear_session(free_memory=False)
        gc.collect()
        if hasattr(_libc, "malloc_trim"):
            _libc.malloc_trim(0)
        pipe.send(ending)


def start_for_training(placement: Placement | None = None) -> None:
    """Start TensorFlow, by default on one CPU thread. Call this before anything imports it."""
    placement = placement or Placement()
    os.environ |= {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ",".join(placement.gpus)}
    if platform.machine() == "x86_64":  # TensorFlow would leave it off where there is only AVX2.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    tensorflow_setup.import_silently()

    import tensorflow as tf

    config = tf.config
    gpus = config.list_physical_devices("GPU")
    if len(gpus) < len(placement.gpus):
        raise HparamError("TensorFlow cannot use the GPU, for lack of CUDA's libraries or driver.")
    for gpu in gpus:
        if placement.gpu_megabytes:
            limit = config.LogicalDeviceConfiguration(memory_limit=placement.gpu_megabytes)
            config.set_logical_device_configuration(gpu, [limit])
        else:
            config.experimental.set_memory_growth(gpu, True)
    if placement.n_cpu_devices > 1:
        parts = [config.LogicalDeviceConfiguration()] * placement.n_cpu_devices
        config.set_logical_device_configuration(config.list_physical_devices("CPU")[0], parts)

    # With TF32's fewer digits, scores would not match an export's. Only a step may turn it on.
    config.experimental.enable_tensor_float_32_execution(False)
    config.threading.set_intra_op_parallelism_threads(placement.n_threads)
    n_devices = max(len(gpus), placement.n_cpu_devices)
    config.threading.set_inter_op_parallelism_threads(n_devices)
    # Fusing a layer's operations gains nothing when the gradient needs their separate results. On
    # one CPU no rewriting of the graph does, and it takes as long as a short trial.
    is_one_cpu = not gpus and n_devices == 1
    options = {"remapping": False, "disable_meta_optimizer": is_one_cpu}
    config.optimizer.set_experimental_options(options)
    tf.get_logger().addFilter(lambda record: "retracing" not in str(record.msg))  # One per model.
    tensorflow_setup.configure_keras()

    from hparam.worker.gpus import require_arithmetic

    if gpus:  # Listing them starts TensorFlow's runtime.
        require_arithmetic([gpu.name for gpu in config.list_logical_devices("GPU")])


def _handle_signals(pipe: CoordinatorPipe) -> None:
    # A scheduler or a shutdown signals every process, not only the coordinator.
    signal.signal(signal.SIGTERM, lambda *_: pipe.ask_to_leave())
    # Log a traceback after a crash, or when the pool asks a hung worker for one.
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)

    if sys.platform == "linux":
        # Die with the coordinator. The pipe cannot notice that while native code holds the GIL.
        _libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        with suppress(OSError):  # If memory runs out, Linux should kill a trial, not the search.
            Path("/proc/self/oom_score_adj").write_text("1000")


def _run(task: Task, pipe: CoordinatorPipe) -> Record | None:
    from hparam.worker import gpus, overfit, scoring, trial
    from hparam.worker.longrun.run import LongRun

    match task:
        case TrainTask():
            return trial.TrialRun(task, pipe).run()
        case ScoreTask():
            return scoring.run_scoring(task, pipe)
        case OverfitTask():
            return overfit.run_check(task, pipe)
        case GpuTask():
            return gpus.features()
        case LongTask():
            LongRun(task, pipe).run()
            return None


def _failure(error: Exception) -> Failed:
    """Describe an error in one line, with its place in the user's code if it has one."""
    if isinstance(error, HparamError):
        return Failed(str(error), is_fatal=True)

    # TensorFlow's messages start with a traceback of where the graph was built. Skip that.
    lines = [line.strip() for line in str(error).splitlines()]
    text = " ".join(line for line in lines if line and not line.startswith(_PREAMBLES))[:240]
    kind = type(error).__name__
    if isinstance(error, MemoryError) or kind == "ResourceExhaustedError":
        return Failed("it ran out of memory")

    libraries = (sys.prefix, sys.base_prefix, str(Path(__file__).parent.parent), "<")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries):
            return Failed(f"{kind}: {text} (at {Path(frame.filename).name}:{frame.lineno})")
    return Failed(f"{kind}: {text}")


if __name__ == "__main__":
    main()
