"""Keeps the newest version of a model loaded. A request ends on the one that it began on."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hparam.exporting.bundles import FoundModel, find_model
from hparam.exporting.served import ServedModel
from hparam.schema.schema import Rows, in_pieces

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


class Version:
    """One loaded model, warmed up."""

    def __init__(self, found: FoundModel) -> None:
        self.folder = found.folder
        self.name = found.folder.name if found.folder.name.isdecimal() else "1"
        self._model = ServedModel(found.folder)
        self.signature = self._model.signature
        self._lock = threading.Lock()  # LiteRT's interpreter takes one call at a time.
        self.predict({tensor.name: tensor.example() for tensor in self.signature.inputs})

    def predict(self, inputs: Rows) -> Rows:
        pieces = []
        for rows in in_pieces([inputs], self._model.block_rows):
            with self._lock:
                pieces.append(self._model(rows))
        return {head: np.concatenate([each[head] for each in pieces]) for head in pieces[0]}


class Versions:
    """`current` is the newest version at a path that could be loaded."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.current = Version(find_model(path))
        self._last_warning = ""

    @contextmanager
    def following(self) -> Iterator[None]:
        """Look for a new version every second, on another thread."""
        is_over = threading.Event()

        def follow() -> None:
            while not is_over.wait(_POLL_SECONDS):
                self._refresh()

        thread = threading.Thread(target=follow)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()

    def _refresh(self) -> None:
        try:
            found = find_model(self._path)
            if found.folder != self.current.folder:
                self.current = Version(found)
                log.info(f"Now serving {found.folder}.")
        except Exception as error:  # Each runtime has errors of its own, and serving goes on.
            if str(error) != self._last_warning:
                self._last_warning = str(error)
                log.warning(f"{error} Until then, {self.current.folder} is served.")
