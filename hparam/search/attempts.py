"""The folders of the attempts at one unfinished trial. Only the coordinator adds or removes one."""

import shutil
from contextlib import suppress
from pathlib import Path

from hparam.base import atomic
from hparam.base.errors import HparamError
from hparam.study.folders import AttemptFolder, StudyFolder, by_number
from hparam.study.records import Entry, TrialRecord


class Attempts:
    def __init__(self, study: StudyFolder, number: int) -> None:
        self._study = study
        self._entry = study.entry(number)
        self._path = self._entry.parent

    def add(self, entry: Entry) -> AttemptFolder:
        """No number is used twice, so a worker that was given up for dead can spoil nothing."""
        entry.save(self._entry)
        path = self._path / str(max(by_number(self._path), default=0) + 1)
        path.mkdir()
        return AttemptFolder(path)

    def latest_checkpoint(self) -> Path | None:
        return next((x.checkpoint for x in self._newest_first() if x.checkpoint.is_file()), None)

    def keep_only(self, attempt: AttemptFolder) -> None:
        for other in self._newest_first():
            if other != attempt:
                shutil.rmtree(other.path, ignore_errors=True)

    def promote(self) -> None:
        """Make a finished attempt's result, if there is one, the trial's folder."""
        for result in (each.result for each in self._newest_first()):
            with suppress(HparamError):  # Without a readable record, the attempt is unfinished.
                record = TrialRecord.load(result.record)
                kept = self._study.trial(record.number, record.params).path
                if not kept.exists():
                    kept.parent.mkdir(exist_ok=True)
                    atomic.rename(result.path, kept)

    def remove(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)

    def _newest_first(self) -> list[AttemptFolder]:
        return [AttemptFolder(path) for _, path in sorted(by_number(self._path).items())[::-1]]
