"""What a search and a long training share: how they start, and the workers' protocol.

A new run goes from request.py through obtaining.py and describing.py to recording.py.
A run that exists goes through resuming.py.
"""
