"""Reads named arrays of any format in blocks of rows, for `prepare` and `predict` alike."""
