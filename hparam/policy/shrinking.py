"""The order in which a model gives things up, to keep within a limit on its size or its latency."""

from collections.abc import Callable, Collection, Iterator

from hparam.space.dimensions import Choice, Point

_SHRINKING = 0.85
_MIN_USEFUL_WIDTH, _MIN_USEFUL_BINS, _MIN_USEFUL_EMBEDDING = 24, 7, 2


def ever_smaller(
    point: Point, fixed: Collection[str], allowed: Callable[[str, int], Choice]
) -> Iterator[Point]:
    """Yield `point`, and then models that each give up a little more of what matters least.

    `allowed` returns the value that a size takes for a wish. A `fixed` encoding is never dropped.
    """
    yield point

    def shrunk(name: str, smallest: int) -> Iterator[Point]:
        nonlocal point
        wanted = int(point.get(name, 0))
        while wanted > smallest:
            wanted = int(wanted * _SHRINKING)
            point = point | {name: allowed(name, wanted)}
            yield point

    yield from shrunk("members", 1)
    yield from shrunk("bins", _MIN_USEFUL_BINS)
    yield from shrunk("embedding_size", _MIN_USEFUL_EMBEDDING)
    yield from shrunk("width", _MIN_USEFUL_WIDTH)
    for name, plainest in (("category_encoding", "embedding"), ("embedding", "none")):
        if name in point and name not in fixed:
            point = point | {name: plainest}
            yield point
    yield from shrunk("depth", 1)
    yield from shrunk("width", 1)
