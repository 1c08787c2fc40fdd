"""Scores a model on a split of a data set, or on files of rows with their targets."""

import logging
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from hparam.base.errors import HparamError, option
from hparam.base.messages import tracked
from hparam.exporting.locate import FoundModel
from hparam.inference.held_out import HeldOut
from hparam.ingest.sources import Source
from hparam.schema.schema import in_pieces, n_rows_in
from hparam.scoring.objective import Objective
from hparam.scoring.scorer import Scorer
from hparam.settings.overrides import Overrides
from hparam.study.records import Result

log = logging.getLogger(__name__)


class Evaluation(Result):
    """What `hparam evaluate --json` prints."""

    model: str
    split: str | None
    """None for rows that are not from a data set."""
    is_out_of_fold: bool
    objective: str


def evaluate(
    model: FoundModel, sources: Sequence[Source], split: str | None, overrides: Overrides
) -> Evaluation:
    """Score a model on some rows, or with no `sources` on its study's own data."""
    card, given = model.card, HeldOut.of(model, sources, split, overrides)
    objective = card.objective_with(overrides.functions).at(card.thresholds)

    # The mean of the folds has learnt these rows, so only the search's own score is held out.
    is_out_of_fold = given.is_learnt_validation and card.n_folds > 1
    result = card.scores["validation"] if is_out_of_fold else _score(model, given, objective)
    return Evaluation(
        model=str(model.folder),
        split=given.split,
        is_out_of_fold=is_out_of_fold,
        objective=objective.name,
        **dict(result),
    )


def _score(model: FoundModel, given: HeldOut, objective: Objective) -> Result:
    """Score the rows, and warn of whatever makes the scores less than they seem."""
    if given.is_learnt_validation:
        log.warning(
            f"{model.folder} is a refit, which has learnt these rows. Its scores are too good."
        )
    if objective.is_own and not objective.function:
        again = f"{option('config')} or {option('settings')}"
        log.warning(f"code.metric is not scored, unless it is named again with {again}.")

    schema, place, served = given.schema, given.place, model.served
    scorer = Scorer(schema, model.card.statistics, objective)
    n_missing: Counter[str] = Counter()
    pieces = in_pieces(given.blocks, served.block_rows)
    for rows in tracked(pieces, "Scoring", n_rows_in, given.n_rows):
        scorer.add(rows, served.predict_stored(rows, schema))
        for name, head in schema.heads.items():
            if head.mask is None:  # A masked target is expected to have missing values.
                is_missing = np.isnan(rows[head.array]).reshape(n_rows_in(rows), -1).any(axis=1)
                n_missing[name] += int(is_missing.sum())

    scores = scorer.scores()
    for name, n_rows in (+n_missing).items():  # Only the counts above 0.
        if math.isnan(scores[name].loss):
            raise HparamError(f"{place} has no values of {name!r} to score against. Fill them in.")
        log.warning(f"{n_rows:,} rows of {place} lack a value of {name!r}, which is not scored.")
    return Result.of(scores, objective)
