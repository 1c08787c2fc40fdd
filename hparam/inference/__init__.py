"""Runs an exported model on new rows, to predict, to score or to explain."""
