"""This name has moved to new_study.py."""

from hparam.searching.new_study import create_study as create_study
