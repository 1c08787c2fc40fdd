"""A progress bar on a terminal, for passes over rows that turn out to be long."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

Piece = TypeVar("Piece")


def tracked(
    pieces: Iterable[Piece], task: str, n_rows_in: Callable[[Piece], int], n_rows: int | None = None
) -> Iterator[Piece]:
    with tqdm(
        desc=task, total=n_rows, unit=" rows", unit_scale=True, delay=1, leave=False, disable=None
    ) as bar:
        for piece in pieces:
            yield piece
            bar.update(n_rows_in(piece))
