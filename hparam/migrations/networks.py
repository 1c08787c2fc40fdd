"""Brings the stored descriptions of networks up to date: their bodies and their parameters.

`run` is a study's record, a long training's or an export's card, as it was stored.
"""

from typing import Any

Values = dict[str, Any]


def upgrade_statistics(statistics: Values, run: Values) -> Values:
    return statistics


def upgrade_run(run: Values, statistics: Values) -> Values:
    return run


def upgrade_params(params: Values) -> Values:
    return params
