"""The search: what to try next, which worker trains it, and when to stop."""
