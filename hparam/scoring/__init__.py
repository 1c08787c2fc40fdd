"""Scores predictions: the registry of metrics, the scorer, and the objective of a search."""
