"""The live display of a search. Without a terminal, only the logged lines appear."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from hparam.base.durations import duration
from hparam.base.messages import figure, printable
from hparam.searching.status import Running, Status, Watcher


@contextmanager
def live_display() -> Iterator[Watcher]:
    """Yield a function that shows a status. Until its first call, progress bars have the screen."""
    latest: Status | None = None
    live = Live(
        console=Console(stderr=True, highlight=False),
        get_renderable=lambda: render(latest) if latest else Text(),
        refresh_per_second=4,
        transient=True,
        redirect_stdout=False,
    )

    def watch(status: Status) -> None:
        nonlocal latest
        latest = status
        if sys.stderr.isatty() and not live.is_started:
            live.start()

    try:
        yield watch
    finally:
        live.stop()


def render(status: Status) -> RenderableType:
    count = f"{status.n_done}/{status.n_trials}" if status.n_trials else str(status.n_done)
    facts = Text(f"{count} trials", "bold")
    if status.seconds_left is not None:
        facts.append(f"  {duration(status.seconds_left)} left", "not bold")
    if status.best:
        best = f"{figure(status.best.value)} (trial {status.best.number})"
        facts.append(f"  best {printable(status.objective)} {best}", "green")

    headline = Table.grid(padding=(0, 2))
    headline.add_row(ProgressBar(status.n_trials, status.n_done, width=16), facts)
    running = Table.grid(padding=(0, 2))
    for trial in status.running:
        running.add_row(f"  trial {trial.number}", *_progress(trial))
    return Group(Text(), headline, running)


def _progress(trial: Running) -> list[str]:
    if trial.latest is None:
        return [trial.label, "starting"]
    return [
        trial.label,
        f"epoch {trial.epoch:.3g}",
        f"batch {trial.latest.batch_size}",
        f"rate {trial.latest.learning_rate:.2g}",
        f"best {figure(trial.latest.best)}",
    ]
