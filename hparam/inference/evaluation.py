"""Scores a model on a split of a data set, or on files of rows with their targets."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from pydantic import Field

from hparam.base.errors import HparamError, option
from hparam.base.messages import tracked
from hparam.exporting.locate import FoundModel
from hparam.inference.held_out import HeldOut
from hparam.ingest.sources import Source
from hparam.schema.schema import Rows, in_pieces, n_rows_in
from hparam.schema.windows import series_names
from hparam.scoring.by_series import SeriesError, SeriesScorer
from hparam.scoring.elements import select_elements
from hparam.scoring.objective import Objective
from hparam.scoring.scorer import Scorer
from hparam.settings.overrides import Overrides
from hparam.study.records import Result

log = logging.getLogger(__name__)


class Evaluation(Result):
    """What `hparam evaluate --json` prints."""

    model: str
    n_trials: int
    """More than one, if the model is an ensemble."""
    split: str | None
    """None for rows that are not from a data set."""
    is_out_of_fold: bool
    objective: str
    errors_by_series: dict[str, list[SeriesError]] = Field(default_factory=dict)
    """By head, worst first, for windows with a group."""

    @classmethod
    def named(cls, model: FoundModel, given: HeldOut, objective: Objective, result: Result) -> Self:
        return cls(
            model=str(model.folder),
            n_trials=len(model.card.members),
            split=given.split,
            is_out_of_fold=_is_out_of_fold(model, given),
            objective=objective.name,
            **dict(result),
        )


def evaluate(
    model: FoundModel, sources: Sequence[Source], split: str | None, overrides: Overrides
) -> Evaluation:
    """Score a model on some rows, or with no `sources` on its study's own data."""
    card, given = model.card, HeldOut.of(model, sources, split, overrides)
    objective = card.objective_with(overrides.functions).at(card.thresholds)
    if _is_out_of_fold(model, given):
        return Evaluation.named(model, given, objective, card.scores["validation"])

    if given.is_learnt_validation:
        log.warning(f"{model.folder} has learnt these validation rows. Its scores are too good.")
    warn_of_own_metric(objective)
    scorer = Scorer(given.schema, card.statistics, objective)
    by_series: dict[str, SeriesScorer] = defaultdict(SeriesScorer)
    for rows, outputs in predicted(model, given):
        scorer.add(rows, outputs)
        if (names := series_names(given.schema, rows)) is not None:
            for name, head in given.schema.heads.items():
                elements = select_elements(given.schema, head, rows)
                by_series[name].add(names, elements, elements.pick(outputs[name]))

    found = Evaluation.named(model, given, objective, Result.of(scorer.scores(), objective))
    errors = {name: each.worst_first() for name, each in by_series.items()}
    return found.model_copy(update={"errors_by_series": errors})


def _is_out_of_fold(model: FoundModel, given: HeldOut) -> bool:
    """The mean of the folds has learnt the pooled rows, so only the search's score is held out."""
    return given.is_learnt_validation and model.card.n_folds > 1


def warn_of_own_metric(objective: Objective) -> None:
    if objective.is_own and not objective.function:
        again = f"{option('config')} or {option('settings')}"
        log.warning(f"code.metric is not scored, unless it is named again with {again}.")


def predicted(model: FoundModel, given: HeldOut) -> Iterator[tuple[Rows, Rows]]:
    """Yield blocks of rows, each with the model's outputs. Then warn of any missing targets."""
    schema, place, served = given.schema, given.place, model.served
    # A masked target is expected to have missing values.
    unmasked = {name: head.array for name, head in schema.heads.items() if head.mask is None}
    n_missing: Counter[str] = Counter()
    scorable = set()
    pieces = in_pieces(given.blocks, served.block_rows)
    for rows in tracked(pieces, "Scoring", n_rows_in, given.n_rows):
        yield rows, served.predict_stored(rows, schema)
        for name, array in unmasked.items():
            is_missing = np.isnan(rows[array]).reshape(n_rows_in(rows), -1)
            n_missing[name] += int(is_missing.any(axis=1).sum())
            if not is_missing.all():
                scorable.add(name)

    for name, n_rows in (+n_missing).items():  # Only the counts above 0.
        if name not in scorable:
            raise HparamError(f"{place} has no values of {name!r} to score against. Fill them in.")
        log.warning(f"{n_rows:,} rows of {place} lack a value of {name!r}, which is not scored.")
