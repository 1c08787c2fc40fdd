"""Runs an exported model on new rows, to predict or to score."""
