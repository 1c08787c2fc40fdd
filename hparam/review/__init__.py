"""Reading a study: its leaderboard and its dashboard."""
