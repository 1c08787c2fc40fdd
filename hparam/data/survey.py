"""One streaming pass over a data set: checks every split, and summarises the training split."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from hparam.core.errors import HparamError
from hparam.core.layout import BodyChoice, choose_layouts
from hparam.core.metrics import Scorer, Scores
from hparam.core.progress import tracked
from hparam.core.schema import Head, Rows, Schema, n_rows_in
from hparam.core.statistics import Statistics
from hparam.core.tallies import Floats, ratio
from hparam.data.audit import RepeatFinder, audit
from hparam.data.checks import Checker
from hparam.data.dataset import Dataset
from hparam.data.split import Split
from hparam.data.summaries import InputSummary, TargetSummary

# float32 tells apart about a hundred values within a spread that is this share of its centre.
_LEAST_RELATIVE_SPREAD = 1e-5


@dataclass(frozen=True, kw_only=True, slots=True)
class Survey:
    inputs: dict[str, InputSummary]
    targets: dict[str, TargetSummary]
    statistics: Statistics
    constant_scores: dict[str, Scores]
    """For each split but training, the scores of a prediction that ignores the inputs."""
    warnings: list[str]


def survey(dataset: Dataset, body: BodyChoice | Mapping[str, BodyChoice] = "auto") -> Survey:
    schema, training = dataset.schema, dataset.splits["training"]
    inputs = {
        name: InputSummary(training.n_rows, layout)
        for name, layout in choose_layouts(schema, body).items()
    }
    targets = {name: TargetSummary(head) for name, head in schema.heads.items()}
    repeats = RepeatFinder(dataset)
    for rows in _checked_blocks(schema, training, targets):
        repeats.add(rows)
        for name, summary in inputs.items():
            summary.add(rows[name])

    statistics = Statistics(
        inputs={name: summary.statistics() for name, summary in inputs.items()},
        heads={name: summary.statistics() for name, summary in targets.items()},
    )
    return Survey(
        inputs=inputs,
        targets=targets,
        statistics=statistics,
        constant_scores={
            name: _score_constant(schema, split, statistics)
            for name, split in dataset.splits.items()
            if split is not training
        },
        warnings=[
            *_precision_warnings(schema, statistics),
            *(repeats.warnings() if "validation" in dataset.splits else ()),
            *audit(dataset, statistics),
        ],
    )


def check_split(schema: Schema, split: Split, *, is_whole: bool) -> None:
    """Make the survey's checks on some rows. Only a whole split must have a target that counts."""
    targets = {name: TargetSummary(head) for name, head in schema.heads.items()}
    deque(_checked_blocks(schema, split, targets, is_whole=is_whole), maxlen=0)


def _checked_blocks(
    schema: Schema, split: Split, targets: dict[str, TargetSummary], *, is_whole: bool = True
) -> Iterator[Rows]:
    """Yield the split's blocks once they have passed the checks and been added to `targets`."""
    n_done = 0
    for rows in tracked(split.blocks(), "Checking", n_rows_in, split.n_rows):
        checker = Checker(schema, split.files, split.file_rows[n_done:])
        for name, elements in checker.check(rows, schema.inputs).items():
            targets[name].add(elements)
        n_done += n_rows_in(rows)
        yield rows

    for name, summary in targets.items():
        if is_whole and summary.n_counted == 0:
            raise HparamError(
                f"{split.files[schema.heads[name].array]}: every target of the head {name!r} is "
                "masked, missing or of weight 0. Check its mask, or switch it off with weight = 0."
            )


def _score_constant(schema: Schema, split: Split, statistics: Statistics) -> Scores:
    scorer = Scorer(schema, statistics)
    targets = {name: TargetSummary(head) for name, head in schema.heads.items()}
    for rows in _checked_blocks(schema, split, targets):
        predictions = {
            name: _for_each_row(statistics.heads[name].constant_prediction(head), head, rows)
            for name, head in schema.heads.items()
        }
        scorer.add(rows, predictions)
    return scorer.scores()


def _for_each_row(constant: Floats, head: Head, rows: Rows) -> Floats:
    repeated = np.broadcast_to(constant, (len(rows[head.array]), *constant.shape))
    if not (head.mask and head.mask.on_classes):
        return repeated

    # Even a constant guess knows the rules. The small addend covers classes that training lacks.
    legal: Floats = (repeated + 1e-12) * (head.mask.select(rows) != 0)
    return ratio(legal, legal.sum(axis=-1, keepdims=True))


def _precision_warnings(schema: Schema, statistics: Statistics) -> list[str]:
    scales = [(name, s.center, s.spread) for name, s in statistics.inputs.items()]
    scales += [
        (head.array, statistics.heads[name].mean, statistics.heads[name].spread)
        for name, head in schema.heads.items()
        if head.kind == "regression"
    ]

    warnings = []
    for name, centers, spreads in scales:
        is_fine = np.array(spreads) < _LEAST_RELATIVE_SPREAD * np.abs(centers)
        columns = schema.arrays[name].columns
        for i in np.flatnonzero(is_fine & (np.array(spreads) > 0))[:1]:
            what = f"Column {columns[i]!r}" if columns else f"Column {i} of {name!r}"
            warnings.append(
                f"{what} varies by about {spreads[i]:.3g} around {centers[i]:.6g}, and float32 "
                "keeps little of that. Subtract the offset from the data."
            )
    return warnings
