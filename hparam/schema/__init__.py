"""Describes what a row holds and what is predicted from it. It reads no files."""
