"""Measures `hparam serve` for a study's best trial, as a SavedModel and as ONNX.

    python benchmarks/serving.py STUDY

Clients on this machine send the export's one-row request, each over its own open connection. The
peer is the same framework and server, answering with a constant.
"""

import argparse
import http.client
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from commands import python, report

WARM_UP_SECONDS, SECONDS = 1, 8


def latencies(port: int, body: bytes, seconds: float) -> list[float]:
    found, end = [], time.perf_counter() + seconds
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        while (started := time.perf_counter()) < end:
            connection.request("POST", "/v1/models/model:predict", body)
            answer = connection.getresponse()
            if b"outputs" not in answer.read():
                sys.exit(f"The server answered with status {answer.status}.")
            found.append(time.perf_counter() - started)
    return found


def measure(command: list, body: bytes) -> dict[int, tuple[int, float]]:
    """Return the requests a second and the 99th percentile in ms, by the number of clients."""
    figures = {}
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[1])
            latencies(port, body, WARM_UP_SECONDS)
            for n_clients in (1, 8):
                with ThreadPoolExecutor(n_clients) as pool:
                    runs = [pool.submit(latencies, port, body, SECONDS) for _ in range(n_clients)]
                seconds = np.concatenate([run.result() for run in runs])
                slow = round(1000 * np.quantile(seconds, 0.99), 1)
                figures[n_clients] = round(len(seconds) / SECONDS), slow
        finally:
            server.terminate()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", type=Path)
    study = parser.parse_args().study

    with tempfile.TemporaryDirectory() as scratch:
        commands = {"constant": [Path(__file__).parent / "peers/constant_server.py"]}
        for kind in ("savedmodel", "onnx"):
            out = Path(scratch, kind)
            python(
                "-m", "hparam", "export", study, "--trial", "best", "--format", kind, "--out", out
            )
            commands[kind] = ["-m", "hparam", "serve", out, "--port", "0"]
        body = (out / "1/request.json").read_bytes()
        found = {name: measure(command, body) for name, command in commands.items()}

    for name, figures in found.items():
        for n_clients, (rate, slow) in figures.items():
            ratio = round(rate / found["constant"][n_clients][0], 2)
            report(server=name, clients=n_clients, per_second=rate, ratio=ratio, p99_ms=slow)


if __name__ == "__main__":
    main()
