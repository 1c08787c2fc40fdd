"""What a search and a long training share: how they start, and the workers' protocol.

A new run goes from request.py through obtaining.py, describing.py and planning.py to recording.py.
A run that exists goes through resuming.py.
"""
