"""Measures what one request costs a model, in CPU time, which a busy machine does not stretch."""

import time

from hparam.exporting.formats import Repeat

_ROUND_SECONDS = 0.003  # Long enough to hide the one call from Python that starts a round.
_N_ROUNDS = 5


def latency_ms(repeat: Repeat) -> float:
    """Return the time of one request in the quickest of a few rounds, to three digits."""
    repeat(1)
    n_requests = 1
    while (seconds := _cpu_seconds(repeat, n_requests)) < _ROUND_SECONDS:
        n_requests *= 2

    quickest = min(seconds, *(_cpu_seconds(repeat, n_requests) for _ in range(_N_ROUNDS - 1)))
    return float(f"{1000 * quickest / n_requests:.3g}")


def _cpu_seconds(repeat: Repeat, n_requests: int) -> float:
    started = time.process_time()
    repeat(n_requests)
    return time.process_time() - started
