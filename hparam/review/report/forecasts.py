"""Draws how a forecast's error grows with the steps ahead, and some forecasts beside the truth."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hparam.review.report.drawing import BEST, COMPLETE, INK, PRUNED, chart, legend_above, short
from hparam.schema.kinds import Floats
from hparam.schema.schema import Rows, Schema, date_seconds
from hparam.schema.windows import series_names
from hparam.scoring.elements import Elements
from hparam.scoring.metrics import error_of
from hparam.study.records import Result
from hparam.study.sample import load_rows, probe_rows
from hparam.study.stored import StoredStudy, Trial

_EXAMPLE_PLACES = (0.15, 0.5, 0.85)  # As shares of the validation split.
_MAX_HEADS = 4
_MAX_NAME = 30
_MIN_PAST_STEPS = 40


def forecast_charts(
    study: StoredStudy, trials: list[tuple[Trial, float]], validation: Result
) -> Iterator[tuple[str, str]]:
    """Yield the title and the SVG of each chart of a mean of trials. Only a forecast has any."""
    schema = study.record.data_schema
    repetitions = study.record.repetitions("validation")
    heads = list(zip(schema.heads.items(), study.sample.elements, strict=True))[:_MAX_HEADS]
    for (name, head), elements in heads:
        if schema.horizon > 1:
            errors = validation.errors_by_step[name]
            baselines = {what: x.errors_by_step[name] for what, x in repetitions.items()}
            yield f"{name}: error by step ahead", _by_step(errors, baselines, error_of(head).name)
        if name in schema.forecasts:
            yield from _examples(study, trials, name, elements)


def _examples(
    study: StoredStudy, trials: list[tuple[Trial, float]], name: str, elements: Elements
) -> Iterator[tuple[str, str]]:
    """Draw some of the probe's rows, which are the only ones whose inputs a study keeps."""
    schema, head = study.record.data_schema, elements.head
    truths = np.full((elements.n_rows, head.n_elements), np.nan)
    truths.put(elements.positions, elements.targets)
    rows = probe_rows(schema, elements.n_rows)
    pasts, names = study.probe[schema.forecasts[name]], series_names(schema, study.probe)
    forecasts = np.sum([w * load_rows(study.files(x).probe)[name] for x, w in trials], axis=0)

    n_channels = head.n_elements // schema.horizon
    for i, place in enumerate(_EXAMPLE_PLACES):
        pick, channel = int(place * (len(rows) - 1)), i * n_channels // len(_EXAMPLE_PLACES)
        series = (
            x.reshape(-1, n_channels) for x in (pasts[pick], truths[rows[pick]], forecasts[pick])
        )
        title = f"{name}[{channel}]" if n_channels > 1 else name
        subject = [short(names[pick], _MAX_NAME)] if names is not None else []
        subject += _period(schema, study.probe, pick)
        yield (
            ", ".join([f"{title}: forecast {i + 1}", *subject]),
            _against_truth(*(x[:, channel] for x in series)),
        )


def _period(schema: Schema, probe: Rows, row: int) -> list[str]:
    """Return the dates that a row forecasts, if the model reads them."""
    assert schema.windows
    for name in schema.calendars:
        days, hours = probe[name][row, :, :2].astype(np.float64).T
        seconds = date_seconds(days, hours).round()
        dates = seconds[-schema.horizon :].astype("datetime64[s]")
        dates = dates[~np.isnat(dates)]
        if schema.windows.time in schema.arrays[name].readings and len(dates):
            unit: Literal["m", "D"] = "m" if np.nanmax(hours) else "D"
            ends = dict.fromkeys(np.datetime_as_string(dates[[0, -1]], unit))
            return [" to ".join(ends).replace("T", " ")]
    return []


@chart
def _by_step(
    axes: Axes,
    errors: Sequence[float | None],
    baselines: Mapping[str, Sequence[float | None]],
    metric: str,
) -> None:
    steps = np.arange(1, len(errors) + 1)
    axes.plot(steps, np.array(errors, float), color=BEST, label="model")
    for (name, baseline), style in zip(baselines.items(), ("-", "--"), strict=False):
        axes.plot(steps, np.array(baseline, float), style, color=PRUNED, label=name)
    axes.set(xlabel="steps ahead", ylabel=f"validation {metric}", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend_above(axes)


@chart
def _against_truth(axes: Axes, past: Floats, truth: Floats, forecast: Floats) -> None:
    past = past[-max(2 * len(truth), _MIN_PAST_STEPS) :]
    ahead, marker = np.arange(1, len(truth) + 1), "." if len(truth) < 30 else None
    axes.plot(np.arange(1 - len(past), 1), past, color=INK, linewidth=0.8, label="window")
    axes.plot(ahead, truth, color=COMPLETE, linewidth=0.8, marker=marker, label="truth")
    axes.plot(ahead, forecast, color=BEST, marker=marker, label="forecast")
    axes.set(xlabel="steps ahead")
    legend_above(axes)
