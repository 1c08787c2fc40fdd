"""Plumbing that knows nothing of models: errors, messages, records, locks and atomic files."""
