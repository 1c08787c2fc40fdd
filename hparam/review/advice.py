"""Advice on what to do next, from a study's results. Each piece of advice states its evidence."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hparam.base.durations import duration
from hparam.base.errors import listing
from hparam.policy.schedule import Stop
from hparam.review import evidence
from hparam.review.verdicts import longer_time, short_time_warning
from hparam.searching.pacing import Pacing
from hparam.space.dimensions import Choice, Dimension, Range, describe
from hparam.space.parameters import PARAMETERS
from hparam.study.stored import StoredStudy, Trial, history_of

Limit = dict[Literal["trials", "time"], int | str]

_N_LEADERS = 3
_N_RUNNERS_UP = 4
_LATE_SHARE = 0.9
_NOTABLE_GAIN = 0.03
_MIN_IMPORTANCE = 0.15
_EDGE_SHARE = 0.1
_MAX_FACTOR = 4


@dataclass(frozen=True, slots=True)
class Advice:
    """A finding, and perhaps a command that acts on it."""

    kind: str
    text: str
    command: str | None = None


def gather(study: StoredStudy, best: Trial) -> list[Advice]:
    """Return all the advice that applies to a study."""
    return [
        *_what_mattered(study),
        *_edges(study),
        *_still_improving(study, best),
        *_within_noise(study, best),
    ]


def further_limit(study: StoredStudy) -> Limit | None:
    """Return the `trials` or `time` with which the search would go on, or None if none would."""
    settings, n_done = study.record.settings, len(study.trials)
    n_trials = settings.model_copy(update={"trials": max(2 * n_done, 1)}).n_trials or 0
    trials = {trial.number: trial for trial in study.trials}
    if n_trials <= n_done or Pacing(study.record, trials, deadline=None).is_stale():
        return None
    return {"time": longer_time(study)} if short_time_warning(study) else {"trials": n_trials}


def command_on(study: StoredStudy, name: str, *words: str) -> str:
    """Return the command line that runs the command `name` on a study."""
    return shlex.join(["hparam", name, str(study.folder), *words])


def follow_up(study: StoredStudy, *words: str) -> str:
    """Return the command for a study that starts from this one."""
    return shlex.join(
        ["hparam", "search", "--from", str(study.folder), *code_option(study), *words]
    )


def code_option(study: StoredStudy) -> list[str]:
    """Return the words that a command needs to name the user's functions again."""
    return ["--config", "YOUR_STUDY.toml"] if study.record.settings.code.names else []


# Each kind of advice. A function yields its advice if it applies.


def _what_mattered(study: StoredStudy) -> Iterator[Advice]:
    """Name the parameters that set the best trials apart."""
    trials = evidence.compared_trials(study)
    top = trials[: math.ceil(evidence.TOP_SHARE * len(trials))]
    shares = evidence.importances(study)
    if len(shares) < 2:
        return

    facts = []
    for name, share in list(shares.items())[:2]:
        values = evidence.values_of(name, top)
        if values and share >= _MIN_IMPORTANCE:
            facts.append(f"{name} ({_describe_values(values)}; importance {share:.0%})")
    if facts:
        text = f"The best {len(top)} trials differ from the rest most in {' and '.join(facts)}."
        yield Advice("importance", text)


def _describe_values(values: list[Choice]) -> str:
    if any(isinstance(value, str | bool) for value in values):
        return " or ".join(dict.fromkeys(map(str, values)))
    ends = [float(f"{end:.3g}") for end in (min(values), max(values))]
    return " to ".join(dict.fromkeys(f"{end:g}" for end in ends))


def _edges(study: StoredStudy) -> Iterator[Advice]:
    """Suggest a wider space where the best few trials are all at one end. One may be by chance."""
    leaders = study.complete[:_N_LEADERS]
    if len(study.scored) < evidence.MIN_TRIALS or len(leaders) < 2:
        return

    facts, words = [], []
    for name, dimension in study.record.search_space.dimensions.items():
        if name == "length" and study.record.finals:
            continue  # The finals have tried that.
        values, numbers = evidence.values_of(name, leaders), _numbers(dimension)
        if len(values) < len(leaders) or len(numbers) < 2:
            continue

        key = f"space.{name}" if name in PARAMETERS else f"space.custom.{name}"
        for side, end in (("bottom", numbers[0]), ("top", numbers[-1])):
            is_at_edge = all(_is_near(dimension, value, end) for value in values)
            if is_at_edge and (wider := widened_text(name, dimension, side == "top")):
                facts.append(f"the {side} of {name} ({describe(dimension)})")
                words += ["--set", f"{key}={wider}"]
    if facts:
        text = f"The best {len(leaders)} trials are all at {' and '.join(facts)}."
        yield Advice("edge", f"{text} To search a wider range:", follow_up(study, *words))


def _still_improving(study: StoredStudy, best: Trial) -> Iterator[Advice]:
    """Suggest longer training if a limit stopped the best trial while it was improving."""
    record = study.trial_record(best)
    if record.best_epoch < _LATE_SHARE * record.epochs:
        return
    # At the end of its length any trial gains a little, because its rate falls.
    if record.stop == Stop.COST and not _gained_late(study, best):
        return

    settings = study.record.settings
    if record.stop == Stop.TIME:
        cause = "its time ran out"
        words = ["--time", duration(3 * (settings.time or record.seconds))]
    elif record.stop in (Stop.MAX_EPOCHS, Stop.COST):
        cause = "it reached its limit"
        plan = study.record.plan
        longer = f"schedule.max_epochs={3 * plan.max_rows / plan.rows_per_epoch:.6g}"
        if "length" in best.params and not settings.schedule.max_epochs:
            longer = f"space.length={3 * best.params['length']:.3g}"
        words = ["--set", longer]
    else:
        return
    text = f"The best trial was still improving when {cause}, at epoch {record.epochs:.3g}."
    yield Advice("cap", f"{text} To train longer:", follow_up(study, *words))


def _gained_late(study: StoredStudy, trial: Trial) -> bool:
    """Return whether a trial gained notably in the second half of its training."""
    values = [row["value"] for row in history_of(study.files(trial))]
    if not values:
        return False
    return study.objective.improves(values[-1], values[len(values) // 2], _NOTABLE_GAIN)


def _within_noise(study: StoredStudy, best: Trial) -> Iterator[Advice]:
    """Name the trials that may be as good as the best, and suggest the smallest of them."""
    tied = []
    for other in study.complete[1 : 1 + _N_RUNNERS_UP]:
        difference = abs((other.value or 0) - (best.value or 0))
        if difference <= evidence.noise_between(study, best, [(other, 1)]):
            tied.append(other)
    if not tied:
        return

    text = (
        f"{study.sample.n_rows:,} validation rows cannot tell trial {best.number} from "
        f"{listing(trial.number for trial in tied)}: the differences are within noise."
    )
    smallest = min([best, *tied], key=lambda trial: trial.n_parameters or 0)
    if smallest is best:
        yield Advice("noise", text)
    else:
        text += f" Trial {smallest.number} is the smallest, with {smallest.n_parameters:,} weights:"
        yield Advice("noise", text, command_on(study, "export", "--trial", str(smallest.number)))


# The edges of the search space, and how to move them outwards.


def _is_near(dimension: Dimension, value: Choice, end: float) -> bool:
    if not isinstance(dimension, Range):
        return value == end

    scale = math.log if dimension.log else float
    span = scale(dimension.high) - scale(dimension.low)
    return abs(scale(float(value)) - scale(end)) <= _EDGE_SHARE * span


def widened_text(name: str, dimension: Dimension, is_high: bool) -> str | None:
    """Return the dimension as TOML, extended by about half, or None if it cannot go further."""
    numbers = _numbers(dimension)
    end, other = (numbers[-1], numbers[0]) if is_high else (numbers[0], numbers[-1])
    further = _beyond(dimension, end, other)
    if all(isinstance(number, int) for number in numbers):
        further = math.ceil(further) if is_high else math.floor(further)
    try:
        if name in PARAMETERS:
            PARAMETERS[name].typed(further)
    except ValueError:
        return None

    if not isinstance(dimension, Range):
        return str(sorted([*numbers, further])).replace(" ", "")
    low, high = sorted([further, other])
    log = ",log=true" if dimension.log else ""
    step = f",step={dimension.step:g}" if dimension.step else ""
    return f"{{low={low},high={high}{log}{step}}}"


def _beyond(dimension: Dimension, end: float, other: float) -> float:
    """Return a new value for `end`, further away from `other`."""
    half = (end - other) / 2
    if isinstance(dimension, Range) and dimension.step:
        whole_steps = math.ceil(abs(half) / dimension.step) * dimension.step
        return round(end + math.copysign(whole_steps, half), 12)

    is_log = dimension.log if isinstance(dimension, Range) else min(end, other) > 0
    if not is_log:
        return float(f"{end + half:.6g}")
    factor = min(max(math.sqrt(end / other), 1 / _MAX_FACTOR), _MAX_FACTOR)
    return float(f"{end * factor:.3g}")


def _numbers(dimension: Dimension) -> list[float]:
    """Return a range's ends, or the choices in order if all are numbers."""
    if isinstance(dimension, Range):
        return sorted({dimension.low, dimension.high})
    numbers = [x for x in dimension if not isinstance(x, str | bool)]
    return sorted(numbers) if len(numbers) == len(dimension) else []
