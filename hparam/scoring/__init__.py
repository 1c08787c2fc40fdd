"""The one scorer, its metrics and the objective."""
