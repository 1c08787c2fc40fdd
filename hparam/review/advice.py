"""Advice on what to do next, from a study's results. Each piece of advice states its evidence."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from hparam.base.errors import listing
from hparam.base.messages import figure
from hparam.review import evidence
from hparam.review.effects import MIN_TRIALS, Band, Effect
from hparam.space.dimensions import Choice, Dimension, Range, describe
from hparam.space.parameters import PARAMETERS
from hparam.study.stored import StoredStudy, Trial

_N_LEADERS = 3
_N_RUNNERS_UP = 4
_N_NAMED = 2
_ARCHITECTURE = ("depth", "width", "activation")
_EDGE_SHARE = 0.1
_MAX_FACTOR = 4


@dataclass(frozen=True, slots=True)
class Advice:
    """A finding, and perhaps a command that acts on it."""

    kind: str
    text: str
    command: str | None = None


def gather(study: StoredStudy, best: Trial, effects: dict[str, Effect]) -> list[Advice]:
    """Return the advice on the parameters and on the best trials."""
    return [*_what_mattered(effects), *_edges(study), *_within_noise(study, best)]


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


def _what_mattered(effects: dict[str, Effect]) -> Iterator[Advice]:
    """Name the parameters that matter, and say of depth, width and activation if they do not."""
    if not effects:
        return
    mattering = [name for name, effect in effects.items() if effect.verdict == "matters"]
    facts = [f"{name} ({_contrast(effects[name])})" for name in mattering[:_N_NAMED]]
    sentences = []
    if facts:
        named = _joined([*facts, *mattering[_N_NAMED:]], "and")
        sentences.append(f"At equal training, what mattered was {named}.")
    elif any(effect.verdict == "cannot tell" for effect in effects.values()):
        sentences.append("At equal training, the search cannot tell that any parameter mattered.")
    else:
        sentences.append("At equal training, no parameter made much difference.")

    verdicts = {name: effects[name].verdict for name in _ARCHITECTURE if name in effects}
    if facts and (minor := [name for name in verdicts if verdicts[name] == "hardly matters"]):
        sentences.append(f"Changing {_joined(minor, 'or')} made little difference.")
    if facts and (unsure := [name for name in verdicts if verdicts[name] == "cannot tell"]):
        sentences.append(f"The search cannot tell what {_joined(unsure, 'or')} does.")
    yield Advice("importance", " ".join(sentences))


def _contrast(effect: Effect) -> str:
    def at(band: Band) -> str:
        value = figure(band.value, 2) if isinstance(band.value, float) else band.value
        return f"{figure(band.score, 3)} at {value}"

    return f"{at(effect.best)}, {at(effect.worst)}"


def _joined(words: list[str], conjunction: str) -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def _edges(study: StoredStudy) -> Iterator[Advice]:
    """Suggest a wider space where the best few trials are all at one end. One may be by chance."""
    leaders = study.complete[:_N_LEADERS]
    if len(study.scored) < MIN_TRIALS or len(leaders) < 2:
        return

    facts, words = [], []
    for name, dimension in study.record.search_space.dimensions.items():
        values = [trial.params[name] for trial in leaders if name in trial.params]
        numbers = _numbers(dimension)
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
