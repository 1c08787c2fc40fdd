"""Scores predictions: the metrics, and the objective of a search."""
