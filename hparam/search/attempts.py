"""The folders of the attempts at one unfinished trial. Only the coordinator adds or removes one."""

import shutil
from contextlib import suppress
from pathlib import Path

from hparam.base import atomic
from hparam.base.errors import HparamError
from hparam.study.folders import AttemptFolder, StudyFolder, by_number
from hparam.study.records import Entry, TrialRecord


class Attempts:
    """The attempts at one trial. It gets a new one with each worker that trains it."""

    def __init__(self, study: StudyFolder, number: int) -> None:
        self._study = study
        self._entry = study.entry(number)
        self._path = self._entry.parent

    def add(self, entry: Entry) -> AttemptFolder:
        """Make the next attempt's folder. None is reused, since a lost worker may still write."""
        entry.save(self._entry)
        path = self._path / str(max(by_number(self._path), default=0) + 1)
        path.mkdir()
        return AttemptFolder(path)

    def latest_checkpoint(self) -> Path | None:
        return next((x.checkpoint for x in self._newest_first() if x.checkpoint.is_file()), None)

    def keep_only(self, attempt: AttemptFolder) -> None:
        """Remove the other attempts, once this one has a checkpoint of its own."""
        for other in self._newest_first():
            if other != attempt:
                shutil.rmtree(other.path, ignore_errors=True)

    def promote(self) -> None:
        """Move a finished attempt's result, if there is one, to the study's `trials` folder."""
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
        paths = by_number(self._path)
        return [AttemptFolder(paths[number]) for number in sorted(paths, reverse=True)]
