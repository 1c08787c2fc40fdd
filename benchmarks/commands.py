"""Runs hparam and its peers as their users do, and times the whole process."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

import hparam

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Run:
    printed: str
    started: float
    """A `time.time()`."""
    seconds: float
    cpu_seconds: float
    """Of the process and of its workers."""

    @property
    def document(self) -> dict:
        return json.loads(self.printed)

    @property
    def trials(self) -> list[dict]:
        """Those of the search that this run was."""
        return python("-m", "hparam", "show", self.document["study"], "--json").document["trials"]


def python(*arguments: object, cwd: Path | None = None) -> Run:
    started, cpu_before = time.time(), children_cpu_seconds()
    command = [sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stderr)
    seconds, cpu_seconds = time.time() - started, children_cpu_seconds() - cpu_before
    return Run(finished.stdout, started, round(seconds, 1), round(cpu_seconds, 1))


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def watched(command: list, sample: Callable[[list[psutil.Process]], None]) -> float:
    """Run a command, call `sample` on its processes ten times a second, and return its time."""
    started = time.time()
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError):
                sample([process, *process.children(recursive=True)])
            time.sleep(0.1)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
    return round(time.time() - started, 1)


def anonymous_mb(processes: list[psutil.Process]) -> int:
    """Return the memory that no file backs, which the system cannot reclaim."""
    return sum(m.rss - m.shared for m in (each.memory_info() for each in processes)) // 10**6


def toy_data(out: Path, n_rows: int) -> Path:
    """Write a small, noisy regression problem."""
    random = np.random.default_rng(0)
    x = random.normal(size=(n_rows, 8))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + random.normal(0, 0.5, n_rows)
    np.savez(out.with_suffix(".npz"), x=x, y=y)
    python("-m", "hparam", "prepare", out.with_suffix(".npz"), "--target", "y", "--out", out)
    return out


def prepare(recipe: str, source: Path, out: Path) -> Path:
    python(ROOT / "data_prep" / f"{recipe}.py", source, out)
    return out


def search(*arguments: object, cwd: Path | None = None) -> Run:
    return python("-m", "hparam", "search", *arguments, "--json", cwd=cwd)


def settings(*assignments: str) -> list[str]:
    """Return the flags that make each `KEY=VALUE` assignment."""
    return [word for each in assignments for word in ("--set", each)]


def first_model_seconds(run: Run) -> float:
    """Return how long a search took until its first trial was complete."""
    folder = Path(run.document["study"])
    records = [json.loads(path.read_text()) for path in folder.glob("trials/*/trial.json")]
    complete = {trial["number"] for trial in run.trials if trial["state"] == "complete"}
    ended = min(record["ended"] for record in records if record["number"] in complete)
    return round(ended - run.started, 1)


def growth(study: Path) -> dict:
    """Count a study's complete trials, and those of them whose batch grew."""
    found = hparam.load_study(study)
    complete = [trial.number for trial in found.trials if trial.state == "complete"]
    n_grew = sum(found.history(number)["batch_size"].nunique() > 1 for number in complete)
    return {"n_complete": len(complete), "n_grew": int(n_grew)}


def outcome(run: Run, metric: str) -> dict:
    """Pick from a search what every benchmark reports. `metric` is taken on the test split."""
    summary = run.document
    first = python("-m", "hparam", "show", summary["study"], "--trial", 0, "--json").document

    def tested(result: dict | None) -> float | None:
        return result and next(iter(result["metrics"].values()))[metric]

    return {
        "seconds": run.seconds,
        "cpu_seconds": run.cpu_seconds,
        "first_model_seconds": first_model_seconds(run),
        "test": tested(summary["test"]),
        "ensemble_test": tested(summary["ensemble"]["test"]),
        "validation": summary["best"]["value"],
        "first_validation": first["value"],
        "counts": summary["counts"],
        **growth(Path(summary["study"])),
        "rows_trained": summary["rows_trained"],
        "params": summary["best"]["params"],
    }


def kept(path: Path, measure: Callable[..., dict], *arguments: object) -> dict:
    """Return a run's figures, from an earlier time if `path` has them."""
    if not path.exists():
        path.write_text(json.dumps(measure(*arguments)))
    return json.loads(path.read_text())


def report(**figures: object) -> None:
    print(json.dumps(figures), flush=True)
