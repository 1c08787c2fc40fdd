"""The colours and the style that all charts share, and their conversion to SVG."""

import io
import threading
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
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


def chart(draw: Callable[Concatenate[Axes, Arguments], None]) -> Callable[Arguments, str]:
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


def panels_below(axes: Axes, n_panels: int) -> list[Axes]:
    """Shrink a chart's axes, and return low ones beneath them that share their x axis."""
    grid = axes.figure.add_gridspec(1 + n_panels, 1, height_ratios=[4] + [1] * n_panels)
    axes.set_subplotspec(grid[0])
    panels = [axes.figure.add_subplot(grid[1 + i], sharex=axes) for i in range(n_panels)]
    for each in (axes, *panels[:-1]):
        each.tick_params(labelbottom=False)
    return panels


def legend_above(axes: Axes) -> None:
    """Add a legend that has each label once."""
    handles, labels = axes.get_legend_handles_labels()
    lines = dict(zip(labels, handles, strict=True)).values()
    axes.legend(handles=lines, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderpad=0)


def short(name: object, limit: int = 40) -> str:
    """Return a name as printable text of at most `limit` characters."""
    text = printable(str(name))
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def plain_log_ticks(axis: Axis) -> None:
    """Label a log axis with plain numbers. The wider its range, the fewer each decade has."""
    low, high = axis.get_view_interval()
    steps = [1, 1.5, 2, 3, 4, 5, 7]
    if high / low > 5:
        steps = [1] if high / low > 300 else [1, 2, 5]
    axis.set_major_locator(ticker.LogLocator(subs=steps))
    axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axis.set_minor_locator(ticker.NullLocator())
