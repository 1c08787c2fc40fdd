"""Scores two models on the same rows, and says how sure the difference between them is."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing, option
from hparam.base.messages import figure, muted
from hparam.base.records import Record
from hparam.data.keys import Keys, mixed
from hparam.exporting.locate import FoundModel
from hparam.inference.evaluation import Evaluation, predicted, warn_of_own_metric
from hparam.inference.held_out import HeldOut
from hparam.ingest.sources import Source
from hparam.schema.schema import ROW, UNIT, Rows, Schema
from hparam.schema.statistics import Statistics
from hparam.scoring.objective import Objective
from hparam.scoring.scorer import Scorer
from hparam.scoring.scores import Scores
from hparam.settings.overrides import Overrides
from hparam.study.records import Result

log = logging.getLogger(__name__)

_N_GROUPS, _MIN_GROUPS = 32, 4
_CLEAR_GAP = 2.0  # In standard errors.


class Difference(Record):
    value: float | None
    """The second model's objective minus the first one's."""
    se: float | None


class Comparison(Record):
    """What `hparam evaluate A B --json` prints."""

    models: list[Evaluation]
    difference: Difference
    better: int | None
    """The place in `models` of the one that is clearly better, if either is."""

    def verdict(self, *names: str) -> str:
        """Say what was found, with a name for each model."""
        result, (first, second) = self.models[1], names
        gap = f"{figure(self.difference.value, 3)} ± {figure(self.difference.se, 2)}"
        better = "neither" if self.better is None else names[self.better]
        return (
            f"On {result.n_rows:,} rows, the {result.objective} of {second} minus that of {first} "
            f"is {gap}, so {better} is clearly better."
        )


class _Listed(NamedTuple):
    """The rows that a model may be scored on."""

    numbers: NDArray[np.intp]
    units: Keys | None


def compare(
    models: Sequence[FoundModel], sources: Sequence[Source], split: str | None, overrides: Overrides
) -> Comparison:
    """Compare two models by the second one's objective, on the rows that neither has learnt."""
    first, second = models
    _require_same_targets(first, second)
    sources = sources or [path for model in (second, first) if (path := model.own_data)][:1]

    def rows_for(model: FoundModel) -> HeldOut:
        given = HeldOut.of(model, sources, split, overrides)
        if given.is_learnt:
            raise HparamError(
                f"{model.folder} has learnt the {given.split} rows of {given.place}, so they "
                f"cannot compare it with another. Give {option('data')} with other rows."
            )
        return given

    with muted():  # The second pass says what there is to say about the rows.
        shared, groups = _shared_rows([_listed(rows_for(model)) for model in models])
    objective, statistics = second.card.objective_with(overrides.functions), second.card.statistics
    warn_of_own_metric(objective)

    evaluations, replicates = [], []
    for model in models:
        given, own = rows_for(model), objective.at(model.card.thresholds)
        scores = _GroupScores(given.schema, statistics, own)
        blocks = (_only(rows, np.isin(rows[ROW], shared)) for rows in given.blocks)
        for rows, outputs in predicted(model, replace(given, blocks=blocks)):
            scores.add(rows, outputs, groups[np.searchsorted(shared, rows[ROW])])
        result = Result.of(scores.without(None), own)
        evaluations.append(Evaluation.named(model, given, own, result))
        replicates.append([own.value(scores.without(group)) for group in np.unique(groups)])
    return _judged(evaluations, np.diff(replicates, axis=0)[0], objective)


def is_clearly_better(
    model: FoundModel, rival: Path | None, rows: Sequence[Source], overrides: Overrides
) -> bool:
    """Return whether a model beats an export on some rows, and say so. With none, it does."""
    if rival is None:
        _listed(HeldOut.of(model, rows, None, overrides))  # Are they readable?
        log.info("There is no earlier version to beat.")
        return True
    found = compare([FoundModel(rival), model], rows, None, overrides)
    log.info(found.verdict(str(rival), model.name))
    return found.better == 1


def _require_same_targets(first: FoundModel, second: FoundModel) -> None:
    def targets(model: FoundModel) -> dict[str, object]:
        schema = model.card.data_schema
        windows = schema.windows and (schema.windows.window, schema.windows.stride)
        return {
            name: (head.kind, head.shape, head.classes, head.transform, windows)
            for name, head in schema.heads.items()
        }

    one, other = targets(first), targets(second)
    if differing := [name for name in one | other if one.get(name) != other.get(name)]:
        raise HparamError(
            f"{first.folder} and {second.folder} do not predict {listing(differing)} alike: the "
            "kind, shape, classes, transform or windows differ. Evaluate each by itself."
        )


def _listed(given: HeldOut) -> _Listed:
    numbers, units = [], []
    for rows in given.blocks:
        numbers.append(rows[ROW])
        if UNIT in rows:
            units.append(rows[UNIT])
    return _Listed(np.concatenate(numbers), np.concatenate(units) if units else None)


def _shared_rows(each: Sequence[_Listed]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the numbers of the rows that both models have, and a group of whole units for each."""
    first, second = each
    shared = np.intersect1d(first.numbers, second.numbers)
    if not len(shared):
        raise HparamError("Between them, the models have learnt every row. Give other rows.")

    known = [x.units[np.isin(x.numbers, shared)] for x in each if x.units is not None]
    units = min(known, key=lambda x: len(np.unique(x)), default=shared)
    _, ranks = np.unique(mixed(units.astype(np.uint64)), return_inverse=True)
    return shared, ranks % _N_GROUPS


def _only(rows: Rows, is_kept: NDArray[np.bool_]) -> Rows:
    return {name: values[is_kept] for name, values in rows.items()}


class _GroupScores:
    """Scores each group of rows apart, so that any one of them can be left out."""

    def __init__(self, schema: Schema, statistics: Statistics, objective: Objective) -> None:
        self._arguments = schema, statistics, objective
        self._scorers = [Scorer(*self._arguments) for _ in range(_N_GROUPS)]

    def add(self, rows: Rows, outputs: Rows, groups: NDArray[np.intp]) -> None:
        for group in np.unique(groups):
            self._scorers[group].add(_only(rows, groups == group), _only(outputs, groups == group))

    def without(self, left_out: int | None) -> Scores:
        total = Scorer(*self._arguments)
        for group, scorer in enumerate(self._scorers):
            if group != left_out:
                total.merge(scorer.heads)
        return total.scores()


def _judged(
    evaluations: list[Evaluation], replicates: NDArray[np.float64], objective: Objective
) -> Comparison:
    """`replicates` has the difference without each group in turn, for a jackknife."""
    first, second = (each.value for each in evaluations)
    value = None if first is None or second is None else second - first

    se, better, n = None, None, len(replicates)
    if n >= _MIN_GROUPS and np.isfinite(replicates).all():
        # With few groups the error is itself uncertain. This is the variance of Student's t.
        se = (n - 1) * float(replicates.std()) / math.sqrt(n - 3)
    if value is not None and se is not None and abs(value) > _CLEAR_GAP * se:
        better = int((value > 0) == objective.maximize)
    return Comparison(models=evaluations, difference=Difference(value=value, se=se), better=better)
