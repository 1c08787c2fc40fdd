"""Data sets on disk: reading, checking, summarising and writing them."""
