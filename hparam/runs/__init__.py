"""What a search and a long training share: how they start, and how they talk to workers."""
