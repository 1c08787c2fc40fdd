"""What a worker process runs: the tasks of a search here, and `hparam train` in longrun/.

main.py receives the tasks. Every task that trains a model does so through session.py.
"""
