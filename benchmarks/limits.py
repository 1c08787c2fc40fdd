"""Measures the time and memory of commands on huge or extreme inputs, under a memory cap.

    python benchmarks/limits.py SCRATCH_DIR [CASE ...]

A command is killed once one of its processes holds more than the cap. Memory is the largest
process's, sampled twenty times a second. The peak counts mapped data and libraries, and the
anonymous peak does not. CPU seconds are those of the command and its workers.
"""

import argparse
import contextlib
import gzip
import http.client
import io
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import psutil
from commands import anonymous_mb, children_cpu_seconds, report, settings

from hparam.base.export_formats import FORMATS

ONE_TRIAL = ["--trials", 1, "--workers", 1]
SMALL = ["space.depth=1", "space.width=16", "space.members=1", "space.embedding=none"]
PREDICT = "/v1/models/model:predict"
MAX_STOPPING_SECONDS = 20
N_GENERATIONS, EVALUATIONS_PER_GENERATION = 30, 100
OPEN = """
import pathlib, time
from hparam.data.dataset import open_dataset
started = time.perf_counter()
open_dataset(pathlib.Path("data.m"))
print(f"Opened in {time.perf_counter() - started:.2f} s.")
"""


@dataclass(frozen=True)
class Runner:
    """Runs one case's commands in its folder, and reports what they cost."""

    folder: Path
    case: str
    cap_mb: int

    def hparam(self, command: str, *arguments: object) -> bool:
        return self.python(command, "-m", "hparam", command, *arguments)

    def python(self, step: str, *arguments: object) -> bool:
        """Run a command, report what it cost, and return whether it succeeded."""
        command = [sys.executable, *map(str, arguments)]
        started, cpu_before = time.time(), children_cpu_seconds()
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = psutil.Popen(command, cwd=self.folder, stdout=log, stderr=log)
            peak_mb, peak_anonymous_mb = self._watch(process)
            log.seek(0)
            last_line = log.read().strip().rpartition("\n")[2]

        self.report(
            step=step,
            status="over the cap" if peak_mb > self.cap_mb else int(process.returncode),
            seconds=round(time.time() - started, 1),
            cpu_seconds=round(children_cpu_seconds() - cpu_before, 1),
            peak_mb=peak_mb,
            peak_anonymous_mb=peak_anonymous_mb,
            last_line=last_line[:200],
        )
        return process.returncode == 0

    @contextlib.contextmanager
    def serving(self, step: str, model: str) -> Iterator[int]:
        """Yield a new server's port. Then report its memory, and how long it takes to stop."""
        command = [sys.executable, "-m", "hparam", "serve", model, "--port", "0"]
        process = psutil.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True)
        with process, futures.ThreadPoolExecutor(1) as pool:
            watching = pool.submit(self._watch, process)
            try:
                port = int(re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1])
                idle_mb = process.memory_info().rss // 10**6
                yield port
            finally:
                stopping = time.time()
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.terminate()
                    if not futures.wait([watching], MAX_STOPPING_SECONDS).done:
                        process.kill()

        peak_mb, _ = watching.result()
        self.report(
            step=step,
            status="over the cap" if peak_mb > self.cap_mb else int(process.returncode),
            idle_mb=idle_mb,
            peak_mb=peak_mb,
            seconds_to_stop=round(time.time() - stopping, 1),
        )

    def report(self, **figures: object) -> None:
        report(case=self.case, **figures)

    def _watch(self, process: psutil.Popen) -> tuple[int, int]:
        """Wait for a command. Return the peak and the anonymous peak of its largest process."""
        peak_mb = peak_anonymous_mb = 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [*process.children(recursive=True), process]
                peak_mb = max(peak_mb, *(each.memory_info().rss // 10**6 for each in family))
                peak_anonymous_mb = max(peak_anonymous_mb, *(anonymous_mb([x]) for x in family))
                if peak_mb > self.cap_mb:
                    for each in family:
                        each.kill()
            time.sleep(0.05)
        return peak_mb, peak_anonymous_mb


def save_rows(path: Path, n_rows: int, n_classes: int | None = None) -> Path:
    x = np.random.default_rng(0).standard_normal((n_rows, 8), dtype=np.float32)
    np.savez(path, x=x, y=np.arange(n_rows) % n_classes if n_classes else x[:, 0] * x[:, 1])
    return path


def endless(name: str, start: bytes, target: str, runner: Runner) -> None:
    """Prepare a file whose last line decompresses to 4 GiB."""
    (runner.folder / name).write_bytes(gzip.compress(start) + gzip.compress(b"x" * 2**26) * 64)
    runner.hparam("prepare", runner.folder / name, "--target", target)


def huge_cell(runner: Runner) -> None:
    """Prepare a spreadsheet in which one cell holds 320 MiB."""
    book, small, path = openpyxl.Workbook(), io.BytesIO(), runner.folder / "huge.xlsx"
    for row in [("a", "y"), ("MARK", 0), *(("b", i / 7) for i in range(50))]:
        book.active.append(row)
    book.save(small)

    with zipfile.ZipFile(small) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            before, mark, after = source.read(name).partition(b"MARK")
            with copy.open(name, "w") as member:
                member.writelines([before, *[b"x" * 2**20] * (320 if mark else 0), after])
    runner.hparam("prepare", path, "--target", "y")


def search_classes(rows: Path, runner: Runner) -> bool:
    kinds = settings("prepare.kinds.y=classes")
    short = settings(*SMALL, "schedule.max_epochs=1")
    return runner.hparam("prepare", rows, "--target", "y", "--out", "data.m", *kinds) and (
        runner.hparam("search", "--data", "data.m", *ONE_TRIAL, *short)
    )


def many_predictions(runner: Runner) -> None:
    """Predict 2,000 classes for 200,000 rows."""
    rows = save_rows(runner.folder / "rows.npz", 20_000, n_classes=2_000)
    new = save_rows(runner.folder / "new.npz", 200_000)
    if search_classes(rows, runner):
        runner.hparam("predict", "studies/data", new, "--out", "predictions.parquet")


def many_classes(runner: Runner) -> None:
    """Search with 20,000 classes."""
    rows = save_rows(runner.folder / "rows.npz", 100_000, n_classes=20_000)
    search_classes(rows, runner)


def too_wide(runner: Runner) -> None:
    """Search a space whose only model is far over max_parameters."""
    rows = save_rows(runner.folder / "rows.npz", 1_000)
    wide = settings("space.width=16000", "space.depth=3", "max_parameters=100000")
    runner.hparam("search", "--data", rows, "--target", "y", *ONE_TRIAL, *wide)


def many_rows(runner: Runner) -> None:
    """Prepare 20 million rows of 4 floats in place, and open them."""
    x = np.random.default_rng(0).standard_normal((20_000_000, 4), dtype=np.float32)
    files = [runner.folder / "x.npy", runner.folder / "y.npy"]
    np.save(files[0], x)
    np.save(files[1], x[:, 0] * x[:, 1])
    if runner.hparam("prepare", *files, "--target", "y", "--out", "data.m"):
        runner.python("open", "-c", OPEN)


def long_following(runner: Runner) -> None:
    """Follow data for thousands of evaluations, and compare early generations with late ones."""
    n_rows = 64
    rows = save_rows(runner.folder / "rows.npz", n_rows)
    held_out = runner.folder / "validation.npz"
    np.savez(held_out, x=-np.load(rows)["x"], y=np.load(rows)["y"])
    n_epochs = N_GENERATIONS * EVALUATIONS_PER_GENERATION
    options = settings(
        *SMALL,
        f"train.rows_per_new_row={n_epochs}",
        f"train.rows_per_export={EVALUATIONS_PER_GENERATION * n_rows}",
    )
    following = ["--data", "data.m", "--out", "served", "--follow", "--epochs", n_epochs]
    sources = [rows, "--validation", held_out, "--target", "y", "--out", "data.m"]
    if runner.hparam("prepare", *sources) and runner.hparam("train", *following, *options):
        runner.report(step="generations", **generation_costs(runner.folder / "served"))


def generation_costs(out: Path) -> dict:
    generations = sorted(out.glob("[0-9]*"), key=lambda path: int(path.name))
    sizes = [sum(file.stat().st_size for file in each.rglob("*")) for each in generations]
    seconds = np.diff([(each / "card.json").stat().st_mtime for each in generations])
    checkpoints = [file.stat().st_size for file in sorted(out.glob("training/checkpoints/*"))]
    return {
        "generations": len(generations),
        "early_bytes": sizes[2],
        "late_bytes": sizes[-1],
        "early_seconds": round(np.median(seconds[:5]), 2),
        "late_seconds": round(np.median(seconds[-5:]), 2),
        "checkpoint_bytes": checkpoints,
    }


def save_table(path: Path, n_rows: int, n_inputs: int) -> Path:
    x = np.random.default_rng(0).standard_normal((n_rows, n_inputs)).round(3)
    table = pd.DataFrame(x).add_prefix("x").assign(y=np.sin(2 * x[:, 0]).round(3))
    table.to_csv(path, index=False)
    return path


def search_table(table: Path, runner: Runner, *assignments: str) -> bool:
    """Train the default model briefly, as the study `study`."""
    brief = settings("schedule.max_epochs=2", *assignments)
    return runner.hparam("search", table, "--target", "y", "--study", "study", *ONE_TRIAL, *brief)


def predict(runner: Runner, step: str, model: str, rows: Path) -> None:
    runner.python(step, "-m", "hparam", "predict", model, rows, "--out", "predictions.csv")


def narrow_predictions(runner: Runner) -> None:
    """Predict from one column in each format. The 400 rows show the runtime's own memory."""
    tables = {
        n_rows: save_table(runner.folder / f"{n_rows}.csv", n_rows, 1) for n_rows in (400, 300_000)
    }
    if not search_table(tables[400], runner):
        return
    for kind in FORMATS:
        runner.hparam("export", "study", "--format", kind, "--out", kind)
        for n_rows, table in tables.items():
            predict(runner, f"predict {n_rows} rows as {kind}", kind, table)


def wide_explanation(n_columns: int, runner: Runner) -> None:
    table = save_table(runner.folder / "wide.csv", 300, n_columns - 1)
    if search_table(table, runner):
        runner.hparam("explain", "study")


def wide_tables(runner: Runner) -> None:
    """Prepare 2,000 columns, and ten times as many."""
    for n_columns in (2_000, 20_000):
        table = save_table(runner.folder / f"wide{n_columns}.csv", 300, n_columns - 1)
        step = f"prepare {n_columns} columns"
        runner.python(step, "-m", "hparam", "prepare", table, "--target", "y")


def many_series(runner: Runner) -> None:
    """Predict 85,000 windows: from 5,000 short series, and from a single long one."""
    window, windows_per_series = 14, 17
    tables = {}
    for n_series in (5_000, 1):
        n_steps = 5_000 // n_series * windows_per_series + window - 1
        step, shop = np.divmod(np.arange(n_steps * n_series), n_series)
        sales = 20 + np.sin(step + shop) + np.random.default_rng(0).standard_normal(len(step))
        hours = pd.to_datetime(step, unit="h", origin="2010-01-01")
        table = pd.DataFrame({"hour": hours, "shop": shop, "y": sales.round(3)})
        tables[n_series] = runner.folder / f"series{n_series}.csv"
        table.to_csv(tables[n_series], index=False)

    cut = [
        f"prepare.window={window}",
        "prepare.horizon=2",
        "prepare.group=shop",
        "prepare.time=hour",
    ]
    if search_table(tables[5_000], runner, *cut):
        for n_series, table in tables.items():
            predict(runner, f"predict {n_series} series", "study", table)


def long_window(runner: Runner) -> None:
    """Ask for 4,000 steps ahead from windows of 15,000."""
    table = save_table(runner.folder / "long.csv", 30_000, 1)
    search_table(table, runner, "prepare.window=15000", "prepare.horizon=4000")


def heavy_requests(runner: Runner) -> None:
    """Send a model of 1,000 classes 1 MB of rows, a name of 15 MB, and 60 unfinished bodies."""
    table = runner.folder / "classes.csv"
    classes = np.arange(8_000) % 1_000
    x = classes + np.random.default_rng(0).standard_normal(len(classes))
    pd.DataFrame({"x": x, "y": [f"c{each}" for each in classes]}).to_csv(table, index=False)
    requests = {
        "many answers": {"inputs": [0] * 500_000},
        "long name": {"instances": [{"x" * 15_000_000: 0}]},
    }

    if not search_table(table, runner):
        return
    for step, request in requests.items():
        with runner.serving(f"serve {step}", "study") as port:
            runner.report(step=step, **answer_to(request, port))
    with contextlib.ExitStack() as clients, runner.serving("serve halves", "study") as port:
        for _ in range(60):
            send_half_a_body(clients.enter_context(socket.create_connection(("127.0.0.1", port))))
        runner.report(step="one row beside halves", **answer_to({"inputs": [0]}, port))


def answer_to(request: dict, port: int) -> dict:
    body, started = json.dumps(request, separators=(",", ":")), time.time()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        try:
            connection.request("POST", PREDICT, body)
            answer = connection.getresponse()
            found = {"status": answer.status, "answer_bytes": len(answer.read())}
        except ConnectionError:
            found = {"status": "no answer"}
    return found | {"seconds": round(time.time() - started, 2)}


def send_half_a_body(client: socket.socket) -> None:
    """Announce 16 MB, and send as much of the first 15 as the server will read."""
    start = f"POST {PREDICT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 16000000\r\n\r\n"
    client.settimeout(0.25)
    with contextlib.suppress(TimeoutError):
        client.sendall(start.encode() + b" " * 15_000_000)


CASES: dict[str, Callable[[Runner], None]] = {
    "endless-jsonl": partial(endless, "rows.jsonl.gz", b'{"a":1,"y":2}\n{"a":"', "y"),
    "endless-svm": partial(endless, "rows.svm.gz", b"1 1:1 2:1\n0 1:1 ", "label"),
    "endless-csv": partial(endless, "rows.csv.gz", b"a,y\n1,2\n3,", "y"),
    "huge-cell": huge_cell,
    "many-predictions": many_predictions,
    "many-classes": many_classes,
    "too-wide": too_wide,
    "many-rows": many_rows,
    "long-following": long_following,
    "narrow-predictions": narrow_predictions,
    "explain-200": partial(wide_explanation, 200),
    "explain-2000": partial(wide_explanation, 2_000),
    "wide-tables": wide_tables,
    "many-series": many_series,
    "long-window": long_window,
    "heavy-requests": heavy_requests,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(CASES)} (default: all)")
    parser.add_argument("--cap-mb", type=int, default=3000)
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"there is no case {', '.join(unknown)}")

    for case in arguments.cases or CASES:
        with tempfile.TemporaryDirectory(dir=arguments.folder.resolve()) as name:
            CASES[case](Runner(Path(name), case, arguments.cap_mb))


if __name__ == "__main__":
    main()
