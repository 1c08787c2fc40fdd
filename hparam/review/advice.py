"""What a study's own figures suggest doing next. Each piece of advice states its evidence."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hparam.base.durations import duration
from hparam.base.errors import listing
from hparam.base.messages import figure, skipping_damage
from hparam.policy.schedule import Stop
from hparam.review.importance import LEAST_TRIALS, TOP_SHARE, importances, scored
from hparam.review.noise import Comparison, noise_between
from hparam.settings.dimensions import Dimension, Range, describe
from hparam.settings.space import DEFAULT_SPACE, typed
from hparam.study.folders import StudyFolder
from hparam.study.records import StudyRecord, TrialRecord
from hparam.study.trials import Trial, folder_of

_N_LEADERS = 3
_N_RIVALS = 4
_LATE_SHARE = 0.9
_LEAST_IMPORTANCE = 0.15


_EDGE_SHARE = 0.1
_MOST_FACTOR = 4


@dataclass(frozen=True, slots=True)
class Advice:
    kind: str
    text: str
    command: str | None = None


def gather(folder: StudyFolder, record: StudyRecord, trials: list[Trial]) -> list[Advice]:
    trials = scored(record, trials)
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        return []

    edges = _edges(folder, record, complete) if len(trials) >= LEAST_TRIALS else ()
    advice = [
        *_what_mattered(record, trials),
        *edges,
        *_still_improving(folder, record, complete[0]),
    ]
    with skipping_damage():
        advice += _within_noise(folder, record, complete)
    return advice


def against_constant(folder: StudyFolder, record: StudyRecord, best: Trial) -> list[str]:
    """Return a warning if the best trial has not been shown to beat a constant prediction."""
    objective, tested = record.objective, folder_of(best).read_test_result()
    values = {"validation": best.value, "test": tested.value if tested else None}
    for split, value in values.items():
        constant = record.constant[split].value if split in record.constant else None
        if value is None or constant is None:
            continue

        is_better = objective.improves(value, constant, record.plan.min_gain)
        is_noise = split == "validation" and abs(value - constant) <= _noise(folder, record, best)
        if is_noise or not is_better:
            return [
                f"The best trial is no better than a constant prediction: its {split} "
                f"{objective.name} is {figure(value)} against {figure(constant)}"
                f"{', which is within noise' if is_better else ''}. Check that the inputs say "
                "something about the target, or add rows."
            ]
    return []


def _noise(folder: StudyFolder, record: StudyRecord, trial: Trial) -> float:
    """Return how far from the constant's score chance could put a trial's, or NaN if unknown."""
    if folder_of(trial).predictions.exists():
        with skipping_damage():
            comparison = Comparison(folder, record)
            return noise_between(comparison.by_group(trial), comparison.constant_by_group())
    return math.nan


def follow_up(folder: StudyFolder, record: StudyRecord, *words: str) -> str:
    """Return the command for a study that starts from this one."""
    code = ["--config", "YOUR_STUDY.toml"] if record.settings.code.names else []
    return shlex.join(["hparam", "search", "--from", str(folder.path), *code, *words])


def _what_mattered(record: StudyRecord, trials: list[Trial]) -> Iterator[Advice]:
    top, shares = trials[: math.ceil(TOP_SHARE * len(trials))], importances(record, trials)
    facts = [
        f"{name} ({_spread([t.params[name] for t in top])}; importance {share:.0%})"
        for name, share in list(shares.items())[:2]
        if share >= _LEAST_IMPORTANCE and len(shares) > 1
    ]
    if facts:
        text = f"The best {len(top)} trials differ from the rest most in {' and '.join(facts)}."
        yield Advice("importance", text)


def _spread(values: list[Any]) -> str:
    if any(isinstance(value, str | bool) for value in values):
        return " or ".join(dict.fromkeys(map(str, values)))
    return " to ".join(dict.fromkeys(f"{float(f'{x:.3g}'):g}" for x in (min(values), max(values))))


def _edges(folder: StudyFolder, record: StudyRecord, complete: list[Trial]) -> Iterator[Advice]:
    """One leader at an end may be chance, so all of them must be."""
    leaders, facts, words = complete[:_N_LEADERS], [], []
    for name, dimension in record.search_space.dimensions.items() if len(leaders) > 1 else ():
        for is_high in (False, True):
            are_there = all(is_at_edge(dimension, t.params[name], is_high) for t in leaders)
            if are_there and (wider := widened_text(name, dimension, is_high)):
                end, table = (
                    "top" if is_high else "bottom",
                    "" if name in DEFAULT_SPACE else "custom.",
                )
                facts.append(f"the {end} of {name} ({describe(dimension)})")
                words += ["--set", f"space.{table}{name}={wider}"]
    if facts:
        text = f"The best {len(leaders)} trials all sit at {' and '.join(facts)}. To look further:"
        yield Advice("edge", text, follow_up(folder, record, *words))


def _still_improving(folder: StudyFolder, record: StudyRecord, best: Trial) -> Iterator[Advice]:
    ended, settings = TrialRecord.load(folder_of(best).record), record.settings
    if ended.best_epoch < _LATE_SHARE * ended.epochs:
        return

    if ended.stop == Stop.TIME:
        cap, words = "its time ran out", ["--time", duration(3 * (settings.time or ended.seconds))]
    elif ended.stop in (Stop.MAX_EPOCHS, Stop.COST):
        cap = "it reached its cap"
        words = ["--set", f"schedule.max_epochs={3 * settings.schedule.max_epochs:g}"]
    else:
        return
    text = f"The best trial was still improving when {cap}, at epoch {ended.epochs:.3g}."
    yield Advice("cap", f"{text} To train longer:", follow_up(folder, record, *words))


def _within_noise(
    folder: StudyFolder, record: StudyRecord, complete: list[Trial]
) -> Iterator[Advice]:
    best, *rivals = complete[: 1 + _N_RIVALS]
    if not (rivals and all(folder_of(each).predictions.exists() for each in (best, *rivals))):
        return

    comparison = Comparison(folder, record)
    own = comparison.by_group(best)
    tied = [
        rival
        for rival in rivals
        if abs((rival.value or 0) - (best.value or 0))
        <= noise_between(own, comparison.by_group(rival))
    ]
    if not tied:
        return

    text = (
        f"{comparison.n_rows:,} validation rows cannot tell trial {best.number} from "
        f"{listing(trial.number for trial in tied)}: the gaps are within noise."
    )
    smallest = min([best, *tied], key=lambda trial: trial.n_parameters or 0)
    if smallest is best:
        yield Advice("noise", text)
    else:
        text += f" Trial {smallest.number} is the smallest, with {smallest.n_parameters:,} weights:"
        export = shlex.join(["hparam", "export", str(folder.path), "--trial", str(smallest.number)])
        yield Advice("noise", text, export)


def is_at_edge(dimension: Dimension, value: Any, is_high: bool) -> bool:
    numbers = _numbers(dimension)
    if len(numbers) < 2:
        return False
    end = numbers[-1] if is_high else numbers[0]
    if not isinstance(dimension, Range):
        return bool(value == end)

    scale = math.log if dimension.log else float
    return abs(scale(value) - scale(end)) <= _EDGE_SHARE * (scale(numbers[1]) - scale(numbers[0]))


def widened_text(name: str, dimension: Dimension, is_high: bool) -> str | None:
    """Return the dimension as TOML, about half as long again, or None if it cannot go further."""
    numbers = _numbers(dimension)
    end, other = (numbers[-1], numbers[0]) if is_high else (numbers[0], numbers[-1])
    further = _beyond(dimension, end, other)
    if all(isinstance(number, int) for number in numbers):
        further = math.ceil(further) if is_high else math.floor(further)
    try:
        if name in DEFAULT_SPACE:
            typed(name, further)
    except ValueError:
        return None

    if not isinstance(dimension, Range):
        return str(sorted([*numbers, further])).replace(" ", "")
    low, high = sorted([further, other])
    step = f",step={dimension.step:g}" if dimension.step else ""
    return f"{{low={low},high={high}{',log=true' if dimension.log else step}}}"


def _beyond(dimension: Dimension, end: float, other: float) -> float:
    half = (end - other) / 2
    if isinstance(dimension, Range) and dimension.step:
        whole_steps = math.ceil(abs(half) / dimension.step) * dimension.step
        return round(end + math.copysign(whole_steps, half), 12)

    is_log = dimension.log if isinstance(dimension, Range) else min(end, other) > 0
    if not is_log:
        return float(f"{end + half:.6g}")
    return float(f"{end * min(max(math.sqrt(end / other), 1 / _MOST_FACTOR), _MOST_FACTOR):.3g}")


def _numbers(dimension: Dimension) -> list[float]:
    """Return a range's ends, or the choices in order if all are numbers."""
    if isinstance(dimension, Range):
        return sorted({dimension.low, dimension.high})
    numbers = [x for x in dimension if not isinstance(x, str | bool)]
    return sorted(numbers) if len(numbers) == len(dimension) else []
