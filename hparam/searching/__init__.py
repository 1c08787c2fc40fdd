"""Creates a study, and coordinates its trials with Optuna."""
