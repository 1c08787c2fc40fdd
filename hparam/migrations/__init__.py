"""Brings what earlier releases stored up to date, so that the rest knows one format."""
