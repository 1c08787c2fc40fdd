"""Gives all charts one style, and turns them into SVG."""

import io
import threading
import warnings
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from hparam.base.messages import printable

Arguments = ParamSpec("Arguments")

BEST = "#d9480f"
COMPLETE = "#1c6fb8"
PRUNED = "#b4bcc6"
GROWTH = "#2b8a3e"
INK = "#39424e"

_STYLE: Any = {
    "axes.edgecolor": PRUNED,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": INK,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "grid.color": "#eef0f3",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "text.color": INK,
    "text.parse_math": False,  # A name with dollar signs is not a formula.
    "xtick.color": INK,
    "ytick.color": INK,
}
_STYLE_LOCK = threading.Lock()  # matplotlib's style is global.


def picture(draw: Callable[Concatenate[Axes, Arguments], None]) -> Callable[Arguments, str]:
    """Turn a function that draws on axes into one that returns an `<svg>` element."""

    @wraps(draw)
    def as_svg(*arguments: Arguments.args, **options: Arguments.kwargs) -> str:
        # The browser renders the text, so warnings about glyphs missing do not matter.
        with _STYLE_LOCK, matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
            figure = Figure((5.2, 3.4), layout="constrained")
            draw(figure.add_subplot(), *arguments, **options)
            text = io.StringIO()
            no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            figure.savefig(text, format="svg", metadata=no_metadata)
        return "<svg" + text.getvalue().partition("<svg")[2]

    return as_svg


def label(name: object, limit: int = 40) -> str:
    """Return a name as printable text of at most `limit` characters."""
    text = printable(str(name))
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def plain_log_ticks(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    steps = (1,) if high / low > 300 else (1, 2, 5) if high / low > 5 else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set_major_locator(ticker.LogLocator(subs=steps))
    axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axis.set_minor_locator(ticker.NullLocator())


def focus(axes: Axes, values: Iterable[float], *, maximize: bool, share: float) -> None:
    """Limit the y axis to the best `share` of the values, so that outliers do not squash them."""
    finite = [value for value in values if np.isfinite(value)]
    if finite:
        low, high = np.quantile(finite, [1 - share, 1] if maximize else [0, share])
        if high > low:
            axes.set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))
