"""Keeps the newest version of a model loaded. A request ends on the one that it began on."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hparam.base.errors import HparamError
from hparam.exporting.card import synthetic_request
from hparam.exporting.formats import gist
from hparam.exporting.locate import FoundModel, find_models
from hparam.serving.values import SentValues

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0

Files = tuple[frozenset[tuple[Path, float]], frozenset[tuple[Path, int, int]]]
"""A model's members and their files' stamps. Two differ if a file was added or written."""


def _files_of(model: FoundModel) -> Files:
    stamps = set()
    with suppress(OSError):  # It is being removed, and so it will not load either.
        for path in (path for folder in model.members for path in folder.rglob("*")):
            found = path.stat()
            stamps.add((path, found.st_size, found.st_ctime_ns))
    return frozenset(model.members.items()), frozenset(stamps)


class Version:
    """One loaded model, warmed up. Raises HparamError if the files are no working model."""

    def __init__(self, found: FoundModel, files: Files) -> None:
        self.files = files
        self.folder = folder = found.folder
        self.title = found.name
        self.name = folder.name if folder.name.isdecimal() else "1"
        self.model = found.served
        self.signature = found.signature
        try:
            self.model({tensor.name: tensor.example() for tensor in self.signature.inputs})
        except Exception as error:  # Each runtime has errors of its own.
            raise HparamError(f"{folder} does not run: {gist(error)}. Export it again.") from error

        try:
            self.reader = SentValues(self.signature, synthetic_request(found.card))
        except HparamError:  # A model can be served without its card.
            self.reader = SentValues(self.signature, {})


class Versions:
    """`current` is the newest version at a path that could be loaded."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._faults: dict[Files, str] = {}
        """Why newer versions did not load. They are tried again only once their files change."""
        self._warnings: list[str] = []

        loaded = self._load_newest(None)
        if loaded is None:
            raise HparamError(next(iter(self._faults.values())))
        self.current = loaded
        self._warn(list(self._faults.values()))

    @contextmanager
    def following(self) -> Iterator[None]:
        """Look for a new version every second, on another thread."""
        is_over = threading.Event()

        def follow() -> None:
            while not is_over.wait(_POLL_SECONDS):
                self.refresh()

        thread = threading.Thread(target=follow)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()

    def refresh(self) -> None:
        try:
            if loaded := self._load_newest(self.current):
                self.current = loaded
                log.info(f"Now serving {loaded.title}.")
            self._warn(list(self._faults.values()))
        except Exception as error:  # Whatever is at the path just now, serving goes on.
            self._warn([str(error)])

    def _load_newest(self, current: Version | None) -> Version | None:
        """Load the newest version that works, or return None if `current` should stay."""
        known, self._faults = self._faults, {}
        for found in find_models(self._path):
            files = _files_of(found)
            if current and files == current.files:
                break
            try:
                if files not in known:
                    return Version(found, files)
                self._faults[files] = known[files]
            except HparamError as error:
                self._faults[files] = str(error)
            if current and found.folder == current.folder:  # It is being written over.
                break
        return None

    def _warn(self, warnings: list[str]) -> None:
        """Give each warning once, for as long as it holds."""
        for warning in warnings:
            if warning not in self._warnings:
                log.warning(f"{warning} Until then, {self.current.folder} is served.")
        self._warnings = warnings
