"""What a study and a long training keep on disk, and what their workers are told."""
