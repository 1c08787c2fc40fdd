"""Measures how many trials and reports per second the coordinator handles.

The workers are simulated in the coordinator's own process. Their time is not counted.
"""

import argparse
import itertools
import math
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from commands import report, toy_data

import hparam
from hparam.runs.protocol import Evaluated, Event, Finished, TrainTask, Verdict
from hparam.searching.optuna_study import OptunaStudy
from hparam.study.records import Result, StudyRecord, TrialRecord

N_EVALUATIONS, N_SCREENED = 40, 4


class SimulatedPool:
    """Simulates workers. A trial's loss falls towards a floor set by its rate and width."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.own_seconds = 0.0
        self.n_reports = 0
        self.ends: list[float] = []
        """When each trial ended, without the time that the simulated workers took."""
        self._ready: deque[tuple[TrainTask, Iterator[Event]]] = deque()

    def submit(self, task: TrainTask) -> None:
        self._ready.append((task, self._train(task)))

    def send(self, task: TrainTask, verdict: Verdict) -> None:
        """Nobody ends a trial in the dashboard here."""

    def poll(self) -> tuple[TrainTask, Event]:
        started = time.perf_counter()
        task, events = self._ready.popleft()
        event = next(events)
        self.own_seconds += time.perf_counter() - started
        if isinstance(event, Evaluated):
            self.n_reports += 1
            self._ready.append((task, events))
        else:
            self.ends.append(time.perf_counter() - self.own_seconds)
        return task, event

    def close(self) -> None:
        pass

    def _train(self, task: TrainTask) -> Iterator[Event]:
        n_rows = StudyRecord.load(task.study.record).budget.screening_rows // N_SCREENED
        params = task.params
        floor = abs(math.log(params.learning_rate / 0.004)) + 10 / params.width
        history = "rows_seen,value\n"
        for n in range(N_EVALUATIONS if task.entry.length else N_SCREENED + 1):
            value = floor + 1 / (n + 1)
            history += f"{n * n_rows},{value}\n"
            yield Evaluated(rows_seen=n * n_rows, best=value, batch_size=1, learning_rate=1)

        record = TrialRecord(
            **dict(task.entry),
            seed=task.seed,
            stop="converged" if task.entry.length else "paused",
            validation=Result(
                value=value, metrics={"y": dict.fromkeys(["rmse", "mae", "r2"], value)}
            ),
            **dict.fromkeys(
                ["best_epoch", "epochs", "seconds", "latency_ms", "started", "ended"], 1.0
            ),
            n_parameters=1,
        )
        record.save(task.attempt.result.record)
        task.attempt.result.history.write_text(history)
        yield Finished(record)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=256)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--sampler", default="tpe")
    parser.add_argument("--storage")
    options = parser.parse_args()

    pool, reporting = SimulatedPool(options.workers), [0.0]
    real_report = OptunaStudy.report

    def timed_report(*arguments: object) -> bool:
        started = time.perf_counter()
        verdict = real_report(*arguments)
        reporting[0] += time.perf_counter() - started
        return verdict

    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch("hparam.searching.run.LocalPool", return_value=pool),
        mock.patch("hparam.searching.run.conclude"),
        mock.patch.object(OptunaStudy, "report", timed_report),
    ):
        data = toy_data(Path(scratch, "toy.m"), 20_000)
        started = time.perf_counter()
        settings = {"trials": options.trials, "sampler": options.sampler}
        study = hparam.search(
            data,
            study=Path(scratch, "study"),
            storage=options.storage,
            settings=settings,
            quiet=True,
        )
        counts = study.summary()["counts"]

    seconds = pool.ends[-1] - started
    quarters = [started, *pool.ends[options.trials // 4 - 1 :: options.trials // 4]]
    report(
        n_workers=pool.size,
        counts=counts,
        trials_per_second=round(options.trials / seconds, 1),
        by_quarter=[
            round(options.trials / 4 / (b - a), 1) for a, b in itertools.pairwise(quarters)
        ],
        reports_per_second=round(pool.n_reports / seconds),
        reports_alone_per_second=round(pool.n_reports / reporting[0]),
    )


if __name__ == "__main__":
    main()
