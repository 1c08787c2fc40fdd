"""Exported models: writing, publishing and running them."""
