"""Settings, policies and formats that every other package shares. Plain Python and numpy."""
