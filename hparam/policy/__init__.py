"""Decisions as pure functions: the search space, the schedule and pruning."""
