"""Reads rows as the time steps of series, for `prepare` and `predict` alike."""
