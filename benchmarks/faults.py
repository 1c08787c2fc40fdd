"""Kills the coordinator or a worker of running searches, resumes them, and checks what is left.

To kill during a write, it watches the study's folder, suspends the writer, and confirms that the
write is still in progress. Searches alternate between one worker and two. Those with one worker
must give the same results as an uninterrupted search.
"""

import argparse
import fcntl
import itertools
import json
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from commands import report, toy_data

import hparam
from hparam.data.dataset import open_dataset
from hparam.data.folds import pooled
from hparam.exporting import savedmodel
from hparam.models.network import predict_rows

INTERVAL = 1.0
STUDY = f"""
checkpoint_interval = {INTERVAL}
code.hooks = ["witness.py:note"]
schedule = {{ max_epochs = 30, batch_size = 16 }}
"""
WITNESS = """
import json, os, time

def note(params, history):
    with open("evaluations.jsonl", "a") as file:
        seen = [dict(params), os.getpid(), history[-1]["rows_seen"], time.time()]
        file.write(json.dumps(seen) + "\\n")
"""
FAULTS = [
    *itertools.product(["coordinator", "worker"], ["checkpoint", "export", "random"]),
    ("coordinator", "database"),
]
DRAFTS = {"checkpoint": ".checkpoint.npz.*.draft", "export": ".result.*.draft"}
WAL_WRITE_LOCK = 120  # The byte of the -shm file that SQLite locks to write.


class Search:
    def __init__(self, folder: Path, data: Path, n_trials: int, n_workers: int) -> None:
        self.folder, self.study = folder, folder / "study"
        folder.mkdir()
        (folder / "study.toml").write_text(STUDY)
        (folder / "witness.py").write_text(WITNESS)
        self._command = [sys.executable, "-m", "hparam", "search", "--config", "study.toml"]
        self._command += ["--data", str(data), "--study", "study"]
        self._command += ["--trials", str(n_trials), "--workers", str(n_workers)]
        self.start()

    def start(self) -> None:
        with (self.folder / "output").open("a") as out:
            self.process = psutil.Popen(self._command, cwd=self.folder, stdout=out, stderr=out)

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def writer(self, moment: str) -> psutil.Process | None:
        """Return the process that is in the middle of this kind of write, if one is."""
        if moment == "database":
            with suppress(FileNotFoundError), (self.study / "study.db-shm").open("rb+") as file:
                try:
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, WAL_WRITE_LOCK)
                except OSError:
                    return self.process
            return None

        with suppress(OSError):
            for draft in self.study.glob(f"attempts/*/*/{DRAFTS[moment]}"):
                for worker in self.process.children():
                    if f"-{worker.pid}-" in draft.name:
                        return worker
        return None

    def checkpoints(self) -> list[tuple[int, int]]:
        """Return the number and the latest evaluation's rows of each trial with a checkpoint."""
        found = []
        for path in self.study.glob("attempts/*/*/checkpoint.npz"):
            with suppress(FileNotFoundError), np.load(path) as saved:
                history = json.loads(saved["outline"].tobytes())["loop"]["progress"]["history"]
                found.append((int(path.parts[-3]), history[-1]["rows_seen"]))
        return found

    def evaluations(self) -> dict[tuple, list[list]]:
        by_trial = defaultdict(list)
        for line in (self.folder / "evaluations.jsonl").read_text().splitlines():
            params, *seen = json.loads(line)
            by_trial[identity(params)].append(seen)
        return by_trial


def identity(params: dict) -> tuple:
    """Return what tells a trial from the others. A hook is not told its trial's number."""
    return tuple(f"{params[x]:.9g}" for x in ("learning_rate", "weight_decay", "width", "dropout"))


def kill_at(search: Search, victim: str, moment: str, rng: random.Random) -> bool:
    """Kill the victim at that moment. Return False if the search ended first."""
    time.sleep(rng.uniform(0, 10 if moment == "random" else 3))
    while search.is_running:
        with suppress(psutil.Error):
            workers = search.process.children()
            if moment == "random":
                writer = rng.choice(workers or [None]) if victim == "worker" else search.process
            else:
                writer = search.writer(moment)
            if writer and _kill_if_caught(search, writer, victim, moment):
                return True
        time.sleep(0.002)
    return False


def _kill_if_caught(search: Search, writer: psutil.Process, victim: str, moment: str) -> bool:
    writer.suspend()
    time.sleep(0.01)
    if moment != "random" and search.writer(moment) != writer:
        writer.resume()
        return False

    doomed = [writer] if victim == "worker" else [search.process, *search.process.children()]
    doomed[0].kill()
    if victim == "coordinator":
        search.process.wait()
    for _ in range(200):
        if not any(_is_alive(each) for each in doomed):
            return True
        time.sleep(0.05)
    sys.exit("A worker outlived its coordinator.")


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def await_progress(search: Search) -> None:
    """Wait for new checkpoints, since a trial fails if it dies twice without progress."""
    for attempt in list(search.study.glob("attempts/*")):
        began = time.time()
        while search.is_running and attempt.exists():
            with suppress(OSError):
                if any(x.stat().st_mtime > began for x in attempt.glob("*/checkpoint.npz")):
                    break
            time.sleep(0.1)
    time.sleep(0.1)


def problems_of(search: Search, data: Path, n_trials: int, saved: list[tuple]) -> list[str]:
    if search.process.wait():
        return [(search.folder / "output").read_text()[-2000:]]

    study, problems = hparam.load_study(search.study), []
    states = [trial.state for trial in study.trials]
    if len(states) != n_trials or set(states) - {"complete", "pruned"}:
        return [f"The trials are {states}."]
    problems += [f"{path} is left." for path in search.study.glob("**/*.draft")]
    problems += [f"{path} is left." for path in search.study.glob("attempts")]

    dataset = pooled(open_dataset(data), study.summary()["folds"])
    (rows,) = dataset.splits["validation"].blocks()
    for trial in study.trials:
        model = savedmodel.load_by_fold(trial.model)
        predicted = predict_rows(model.predict_by_fold, dataset.schema, rows)["y"]
        rmse = np.sqrt(np.mean((predicted - rows["y"]) ** 2))
        if not np.isclose(rmse, trial.value, rtol=1e-5):
            problems.append(f"Trial {trial.number} records {trial.value}, but scores {rmse}.")

    evaluations = search.evaluations()
    for killed_at, number, rows_saved in saved:
        own = evaluations[identity(study.trials[number].params)]
        if any(when > killed_at and rows < rows_saved for _, rows, when in own):
            problems.append(f"Trial {number} went back to before its checkpoint.")
    return problems


def seconds_retrained(search: Search) -> list[float]:
    """Return the seconds of training that were repeated after each change of worker."""
    spans = []
    for seen in search.evaluations().values():
        attempts = [list(group) for _, group in itertools.groupby(seen, key=lambda x: x[0])]
        for old, new in itertools.pairwise(attempts):
            repeated = [when for _, rows, when in old if rows >= max(new[0][1], 1)]
            spans.append(max(repeated, default=0) - min(repeated, default=0))
    return spans


def findings(study: Path) -> list:
    loaded = hparam.load_study(study)
    histories = [loaded.history(t.number).drop(columns="seconds").to_csv() for t in loaded.trials]
    return [[(trial.params, trial.state, trial.value) for trial in loaded.trials], histories]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    rng = random.Random(options.seed)
    faults = list(itertools.islice(itertools.cycle(FAULTS), options.kills))
    rng.shuffle(faults)
    kills = Counter()
    problems, retrained = [], []
    n_searches = 0
    with tempfile.TemporaryDirectory() as scratch:
        data = toy_data(Path(scratch, "toy.m"), 4000)
        reference = Search(Path(scratch, "reference"), data, options.trials, 1)
        problems += problems_of(reference, data, options.trials, [])

        while faults:
            n_workers = 1 + n_searches % 2
            n_searches += 1
            search = Search(Path(scratch, str(n_searches)), data, options.trials, n_workers)
            saved = []
            while faults and kill_at(search, *faults[-1], rng):
                victim, moment = faults.pop()
                kills[f"{victim}, {moment}"] += 1
                saved += [(time.time(), *each) for each in search.checkpoints()]
                if victim == "coordinator":
                    search.start()
                elif faults and faults[-1][0] == "worker":
                    await_progress(search)

            problems += problems_of(search, data, options.trials, saved)
            retrained += seconds_retrained(search)
            if (
                n_workers == 1
                and not problems
                and findings(search.study) != findings(reference.study)
            ):
                problems.append(f"Search {n_searches} differs from the reference one.")
            report(n_searches=n_searches, kills_left=len(faults), problems=problems)

    report(
        kills=kills,
        n_searches=n_searches,
        n_resumptions=len(retrained),
        most_intervals_retrained=round(max(retrained, default=0) / INTERVAL, 2),
        problems=problems,
    )


if __name__ == "__main__":
    main()
