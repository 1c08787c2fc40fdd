"""What a search and a long training keep on disk, and the messages of their workers."""
