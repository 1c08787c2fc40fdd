"""What the worker of `hparam train` runs. Start with run.py."""
