"""Reads tables of any format as chunks of cells, for `prepare` and `predict` alike."""
