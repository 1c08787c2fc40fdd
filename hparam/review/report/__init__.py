"""Writes a study's report: one HTML page with charts."""
