"""Everything that a study file or a flag can set."""
