"""Divides rows that are no time steps among the splits, and keeps each unit whole."""
