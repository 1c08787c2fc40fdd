"""Times one grid of trials on two local workers, and on two Dask workers on this machine.

On Dask, one worker is killed a third of the way through, and another is started at once.
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from commands import report, search, toy_data
from distributed import Client

DASK = Path(sys.executable).with_name("dask")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def on_dask(arguments: list, kill_after: float | None) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"

    with ExitStack() as stack:

        def start(*words: str) -> subprocess.Popen:
            process = stack.enter_context(
                subprocess.Popen([DASK, *words, *LOOPBACK], stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        def replace_one() -> None:
            workers[0].kill()
            start(*worker)

        worker = ["worker", address, "--nthreads=1", "--no-nanny"]
        start("scheduler", "--port", str(port))
        workers = [start(*worker), start(*worker)]
        with Client(address) as client:
            client.wait_for_workers(2)

        if kill_after:
            threading.Timer(kill_after, replace_one).start()
        run = search(*arguments, "--cluster", address)
    assert run.document["counts"]["complete"] == sum(run.document["counts"].values())
    return run.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=30)
    widths = f"space.width={{low=64,high={63 + parser.parse_args().trials},log=false}}"

    with tempfile.TemporaryDirectory() as scratch:
        data = toy_data(Path(scratch, "toy.m"), 20_000)
        same = ["--data", data, "--set", "sampler=grid", "--set", "prune=false", "--set", widths]
        same += ["--set", "schedule.max_epochs=15", "--study"]
        local = search(*same, Path(scratch, "local"), "--workers", 2).seconds
        steady = on_dask([*same, Path(scratch, "steady")], None)
        with_kill = on_dask([*same, Path(scratch, "with_kill")], local / 3)
    report(
        local_seconds=local,
        dask_ratio=round(steady / local, 2),
        dask_with_a_kill_ratio=round(with_kill / local, 2),
    )


if __name__ == "__main__":
    main()
