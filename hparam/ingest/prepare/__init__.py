"""Turns tables and arrays into data sets."""
