"""Reads rows as the time steps of series, for `prepare` and `predict` alike."""

from hparam.ingest.keys import with_keys
from hparam.ingest.series.sliding import Steps, arranged, slide

__all__ = ["Steps", "arranged", "slide", "with_keys"]
