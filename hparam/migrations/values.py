"""What the migrations work on: a file's values, before any record has checked them."""

from typing import Any

Values = dict[str, Any]
