"""These names have moved to request.py."""

from hparam.runs.request import Request as Request
from hparam.runs.request import digest_of as digest_of
from hparam.runs.request import require_functions as require_functions
