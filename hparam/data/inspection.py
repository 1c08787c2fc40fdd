"""One streaming pass over a data set: checks every split, and summarises the training split."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from hparam.base.errors import HparamError
from hparam.base.messages import tracked
from hparam.data.checks import Checker
from hparam.data.dataset import Dataset
from hparam.data.profiles import InputSummary, TargetSummary
from hparam.data.split import Split
from hparam.data.warnings import RepeatFinder, find_warnings, rare_classes
from hparam.schema.layout import BodyChoice, choose_layouts
from hparam.schema.schema import Rows, Schema, n_rows_in
from hparam.schema.statistics import Statistics
from hparam.scoring.metrics import Scores, score_constant


@dataclass(frozen=True, kw_only=True, slots=True)
class Inspection:
    inputs: dict[str, InputSummary]
    targets: dict[str, TargetSummary]
    statistics: Statistics
    constant_scores: dict[str, Scores]
    """For each split but training, the scores of a prediction that ignores the inputs."""
    warnings: list[str]


def inspect_dataset(
    dataset: Dataset, body: BodyChoice | Mapping[str, BodyChoice] = "auto"
) -> Inspection:
    schema, training = dataset.schema, dataset.splits["training"]
    inputs = {
        name: InputSummary(training.n_rows, layout)
        for name, layout in choose_layouts(schema, body).items()
    }
    passes = {name: _Pass(schema, split) for name, split in dataset.splits.items()}
    repeats = RepeatFinder(dataset)
    for rows in passes["training"].blocks():
        repeats.add(rows)
        for name, summary in inputs.items():
            summary.add(rows[name])

    targets = passes["training"].targets
    statistics = Statistics(
        inputs={name: summary.statistics() for name, summary in inputs.items()},
        heads={name: summary.statistics() for name, summary in targets.items()},
    )
    constant_scores = {
        name: score_constant(schema, statistics, each.blocks())
        for name, each in passes.items()
        if name != "training"
    }

    warnings = find_warnings(dataset, statistics)
    warnings += repeats.warnings() if "validation" in dataset.splits else ()
    for name, head in schema.heads.items():
        counts = {split: each.class_counts[name] for split, each in passes.items()}
        warnings += rare_classes(name, head, counts)
    return Inspection(
        inputs=inputs,
        targets=targets,
        statistics=statistics,
        constant_scores=constant_scores,
        warnings=warnings,
    )


def check_split(schema: Schema, split: Split, *, is_whole: bool) -> None:
    """Make the survey's checks on some rows. Only a whole split must have a target that counts."""
    deque(_Pass(schema, split).blocks(is_whole=is_whole), maxlen=0)


class _Pass:
    """Reads a split once, checking its values and summarising its targets."""

    def __init__(self, schema: Schema, split: Split) -> None:
        self._schema = schema
        self._split = split
        self.targets = {name: TargetSummary(head) for name, head in schema.heads.items()}
        self.class_counts = {name: np.zeros(head.n_classes) for name, head in schema.heads.items()}

    def blocks(self, *, is_whole: bool = True) -> Iterator[Rows]:
        """Yield each block once it has been checked and summarised."""
        schema, split, n_done = self._schema, self._split, 0
        for rows in tracked(split.blocks(), "Checking", n_rows_in, split.n_rows):
            checker = Checker(schema, split.files, split.file_rows[n_done:])
            for name, elements in checker.check(rows, schema.inputs).items():
                self.targets[name].add(elements)
                self.class_counts[name] += elements.class_counts()
            n_done += n_rows_in(rows)
            yield rows

        unused = [name for name, summary in self.targets.items() if summary.n_counted == 0]
        if is_whole and unused:
            raise HparamError(
                f"{split.files[schema.heads[unused[0]].array]}: every target of the head "
                f"{unused[0]!r} is masked, missing or of weight 0. Check its values and its mask."
            )
