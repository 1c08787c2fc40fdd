"""The report: one page, and the pictures on it."""
