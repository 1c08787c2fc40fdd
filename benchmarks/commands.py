"""Runs hparam and its peers as their users do, and times the whole process."""

import json
import subprocess
import sys
import time
from pathlib import Path


def timed(*arguments: object, cwd: Path | None = None) -> tuple[dict, float]:
    """Run Python with these arguments. Return the JSON that it prints, and its wall seconds."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stderr)
    return json.loads(finished.stdout), round(time.perf_counter() - started, 1)


def hparam(*arguments: object, cwd: Path | None = None) -> tuple[dict, float]:
    return timed("-m", "hparam", *arguments, "--json", cwd=cwd)


def report(**figures: object) -> None:
    print(json.dumps(figures), flush=True)
