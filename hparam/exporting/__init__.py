"""Writes, checks and loads exported models."""
