"""Opens a long run's data and, with `--follow`, checks and loads the rows that are added."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from hparam.base.errors import HparamError
from hparam.data.dataset import Dataset, open_for_study
from hparam.data.exchange import Exchange
from hparam.data.joined import with_all_joined, with_validation_joined
from hparam.runs import data_changes
from hparam.runs.data_changes import FollowState, SplitDigest, allowed_after, n_known_rows
from hparam.study.folders import TrainingFolder
from hparam.study.records import TrainingRecord
from hparam.training.replicas import Replicas
from hparam.worker.pipe import CoordinatorPipe


class _Data(NamedTuple):
    as_stored: Dataset
    as_used: Dataset
    state: FollowState


@dataclass
class DataWatcher:
    """Holds the newest usable data set, and the credit for training on it."""

    folder: TrainingFolder
    record: TrainingRecord
    replicas: Replicas
    pipe: CoordinatorPipe

    def __post_init__(self) -> None:
        is_followed = self.record.settings.train.follow
        self._path = self.folder.dataset_path(self.record)
        self._watch = None if is_followed else data_changes.reopen(self.folder, self.record)
        self._exchange = Exchange.load(self.folder.exchange)
        self._data: _Data | None = None
        self.state = FollowState(path=str(self._path), marks={})
        self._refused_digests: dict[str, SplitDigest] = {}
        self._last_warning = ""

    @property
    def dataset(self) -> Dataset | None:
        """The data in the model's codes and in the run's own splits."""
        return self._data.as_used if self._data else None

    @property
    def trains_on_validation(self) -> bool:
        """Whether the run learns rows of the stored validation split."""
        return bool(self.record.predecessor or self._exchange)

    def fingerprint(self) -> dict[str, str]:
        """Return that of the data as it is stored, by which other commands recognise it."""
        assert self._data
        return self._data.as_stored.fingerprint()

    def check(self) -> None:
        """Raise HparamError if data that is not followed has changed."""
        if self._watch:
            self._watch.check()

    def refresh(self, rows_seen: int) -> Dataset | None:
        """Load any new rows. Return the data to train on, or None if training has to wait.

        If the data is refused as incompatible, the previous data stays in use.
        """
        for path in dict.fromkeys([self._path.resolve(), Path(self.state.path)]):
            data, is_refused = self._open(path, rows_seen)
            outcomes = self.replicas.gather((data.state if data else None, is_refused))
            if data and all(outcome == outcomes[0] for outcome in outcomes):
                self._data, self.state = data, data.state
            elif not any(refused for _, refused in outcomes):
                return None  # It is absent or incomplete, or the processes saw different data.
            if self.dataset:
                return self.dataset
        return None

    def _open(self, path: Path, rows_seen: int) -> tuple[_Data | None, bool]:
        """Return the data if it can be used, and whether it is refused as incompatible."""
        try:
            settings = self.record.settings
            dataset = self._watch.dataset if self._watch else open_for_study(path, settings)
            digests = data_changes.digests_of(dataset)
        except (HparamError, OSError) as error:
            self._warn(error, "Waiting for it.")
            return None, False

        if self._data and digests == self.state.marks:
            return self._data, False
        if digests != self._refused_digests:
            try:
                return self._accept(dataset, digests, path, rows_seen), False
            except HparamError as error:
                self._refused_digests = digests
                self._warn(error, "Until then, none of it is trained on.")
        return None, True

    def _accept(
        self, raw: Dataset, digests: dict[str, SplitDigest], path: Path, rows_seen: int
    ) -> _Data:
        """Check the new rows and add their credit. Raise HparamError if they are incompatible."""
        record, before = self.record, self.state
        dataset = data_changes.recoded(raw, record.data_schema, path)
        n_known = {name: n_known_rows(x, before.marks.get(name)) for name, x in raw.splits.items()}
        data_changes.check_new_rows(dataset, n_known, path, self.pipe.heartbeat)
        if record.refit and record.refit.includes_test:
            dataset = with_all_joined(dataset)
        elif record.predecessor:
            dataset = with_validation_joined(dataset)
        elif self._exchange:
            dataset = self._exchange.applied(dataset)
        if record.has_validation and "validation" not in dataset.splits:
            raise HparamError(f"{path} has no validation split, as the data before had. Add one.")

        n_rows = digests["training"].n_rows
        n_new = n_rows - n_known["training"]
        state = replace(before, path=str(path), marks=digests)
        if n_new == 0:
            return _Data(raw, dataset, state)

        if before.marks:
            self.pipe.say(f"{n_new:,} new rows in {record.data}, which has {n_rows:,}.")
        allowed_rows = allowed_after(
            before.allowed_rows,
            rows_seen=rows_seen,
            n_new=n_new,
            n_rows=n_rows,
            settings=record.settings.train,
        )
        return _Data(raw, dataset, replace(state, origin=rows_seen, allowed_rows=allowed_rows))

    def _warn(self, error: Exception, consequence: str) -> None:
        """Warn once of a fault in followed data, which may yet be mended. Raise any other."""
        if not self.record.settings.train.follow:
            raise HparamError(str(error))
        if str(error) != self._last_warning:
            self._last_warning = str(error)
            self.pipe.say(f"{error} {consequence}", logging.WARNING)
