"""A search's live progress bar in a Jupyter notebook."""

import html
import sys
import time
from typing import Any

from hparam.base.durations import duration
from hparam.base.messages import figure
from hparam.searching.status import Status

_REFRESH_SECONDS = 0.5


def is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class ProgressBar:
    """Shows each status that it is called with, in one output of the running cell."""

    def __init__(self) -> None:
        self._output: Any = None
        self._started = time.time()
        self._shown_at = 0.0

    def __call__(self, status: Status) -> None:
        from IPython.display import display

        if status.running and time.time() - self._shown_at < _REFRESH_SECONDS:
            return
        self._shown_at = time.time()
        content = {"text/html": self._html(status)}
        if self._output is None:
            self._output = display(content, raw=True, display_id=True)
        else:
            self._output.update(content, raw=True)

    def _html(self, status: Status) -> str:
        count = f"{status.n_done} of {status.n_trials}" if status.n_trials else status.n_done
        facts = [f"{count} trials"]
        if status.running and status.seconds_left:
            facts.append(f"{duration(status.seconds_left)} left")
        if status.best:
            facts.append(f"best {status.objective} {figure(status.best.value)}")

        text = html.escape(", ".join(facts))
        return f'<progress value="{self._share_done(status):.3f}"></progress> {text}'

    def _share_done(self, status: Status) -> float:
        if status.n_trials:
            return status.n_done / status.n_trials
        spent = time.time() - self._started
        return spent / (spent + (status.seconds_left or 0)) if spent else 0
