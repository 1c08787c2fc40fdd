"""Whether two trials' scores differ by more than the choice of validation rows would explain."""

import math
from dataclasses import replace

import numpy as np

from hparam.schema.statistics import Statistics
from hparam.scoring.tallies import Floats
from hparam.study.folders import StudyFolder
from hparam.study.records import StudyRecord
from hparam.study.sample import Predictions, Sample, load_predictions
from hparam.study.trials import Trial, folder_of

_N_GROUPS = 20
_LEAST_GROUPS = 8
_T_VALUE = 2.1  # Student's, for 95% on both sides.


class Comparison:
    """Scores trials on groups of neighbouring rows, which also allows for rows that are related."""

    def __init__(self, folder: StudyFolder, record: StudyRecord) -> None:
        self._folder = folder
        with folder.rebuildable():
            self._sample = Sample.load(folder.sample, record.data_schema)
            self._statistics = Statistics.load(folder.statistics)
        self._objective = record.objective
        self.n_rows = self._sample.n_rows

    def by_group(self, trial: Trial) -> Floats:
        with self._folder.rebuildable():
            return self._grouped(load_predictions(folder_of(trial).predictions))

    def constant_by_group(self) -> Floats:
        outputs = {
            name: np.broadcast_to(
                self._statistics.heads[name].constant_prediction(head),
                (self.n_rows, *head.output_shape),
            )
            for name, head in self._sample.schema.heads.items()
        }
        return self._grouped(self._sample.pick(outputs))

    def _grouped(self, predictions: Predictions) -> Floats:
        values = []
        ends = np.linspace(0, self.n_rows, _N_GROUPS + 1).round()
        bounds = [np.searchsorted(elements.rows, ends) for elements in self._sample.elements]
        for group in range(_N_GROUPS):
            spans = [slice(*each[group : group + 2]) for each in bounds]
            elements = [
                replace(x, positions=x.positions[s], targets=x.targets[s], weights=x.weights[s])
                for x, s in zip(self._sample.elements, spans, strict=True)
            ]
            own = [each[span] for each, span in zip(predictions, spans, strict=True)]
            scores = replace(self._sample, elements=elements).score(own, self._statistics)
            values.append(self._objective.value(scores))
        return np.array(values)


def noise_between(one: Floats, other: Floats) -> float:
    """Return how far apart chance could put the two, or NaN if too few groups have a score."""
    gaps = (one - other)[np.isfinite(one - other)]
    if len(gaps) < _LEAST_GROUPS:
        return math.nan
    return float(_T_VALUE * gaps.std(ddof=1) / math.sqrt(len(gaps)))
