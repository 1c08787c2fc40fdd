"""The command line: flags, progress and printing."""
