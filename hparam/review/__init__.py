"""Shows a study to people: its summary, its advice, its report and its dashboard."""
