"""Training one model: the feed, the compiled step and the loop around it."""
