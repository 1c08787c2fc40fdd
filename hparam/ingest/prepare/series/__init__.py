"""Stores the steps of series, and divides them among the splits."""
