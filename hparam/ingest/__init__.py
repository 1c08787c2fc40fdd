"""Reads the user's files, and prepares data sets from them."""
