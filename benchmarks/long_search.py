"""Measures memory and overhead during a long search of short trials, on one worker.

A trial's overhead is the time since the one before it ended, less its own training.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from commands import anonymous_mb, python, report, toy_data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    n_trials = parser.parse_args().trials

    with tempfile.TemporaryDirectory() as scratch:
        data, study = toy_data(Path(scratch, "toy.m"), 500), Path(scratch, "study")
        command = [sys.executable, "-m", "hparam", "search", "--data", data, "--study", study]
        command += ["--trials", n_trials, "--workers", 1, "--set", "schedule.max_epochs=5"]
        search = psutil.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

        ends, megabytes, workers = [], [], set()
        for line in search.stderr:
            if line.startswith(("[", "Starting")):
                ends.append(time.time())
                megabytes.append(anonymous_mb([search, *search.children()]))
                workers |= set(search.children())
        if search.wait():
            sys.exit((study / "search.log").read_text())
        trials = python("-m", "hparam", "show", study, "--json").document["trials"]

    overheads = [ends[i + 1] - ends[i] - trial["seconds"] for i, trial in enumerate(trials)]
    tenth = n_trials // 10
    first, last = statistics.mean(overheads[1 : tenth + 1]), statistics.mean(overheads[-tenth:])
    report(
        mb_after_trial_5=megabytes[6],
        mb_at_end=max(megabytes[-3:]),
        most_mb_by_tenth=[max(megabytes[i : i + tenth]) for i in range(1, n_trials, tenth)],
        n_workers_used=len(workers),
        first_overhead_seconds=round(first, 2),
        last_overhead_seconds=round(last, 2),
        overhead_ratio=round(last / first, 2),
    )


if __name__ == "__main__":
    main()
