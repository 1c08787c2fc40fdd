PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LOWEST ?= .venv-lowest
# A file stays on one of the two workers, so that its fixtures are made once.
FAST := -n 2 --dist loadfile -m "not slow"

.PHONY: demo quick test test-slow test-lowest lint format docs setup

demo: $(INSTALLED)  ## Search on the abalone table, then export the study's model.
	$(BIN)/hparam search --data data_prep/abalone.csv --target rings --config studies/abalone.toml
	$(BIN)/hparam export studies/abalone
	@echo "To type those commands yourself, first run: source $(BIN)/activate"

quick: $(INSTALLED)  ## The tests that need no TensorFlow, second Python or database.
	$(BIN)/pytest $(FAST) --quick

test: lint
	$(BIN)/pytest $(FAST)

test-slow: $(INSTALLED)  ## Tests that need a server or a long run.
	$(BIN)/pytest -n 2 -m slow -rs

test-lowest:  ## The fast tests, at the lowest versions that pyproject.toml allows users.
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct \
		--extra c --extra dask --extra litert --extra onnx --extra postgres --extra serve \
		--extra sklearn \
		pyproject.toml > $(LOWEST)/pins.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --compile-bytecode \
		--constraint $(LOWEST)/pins.txt --editable '.[dev]'
	$(LOWEST)/bin/pytest $(FAST)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

docs: $(INSTALLED)  ## Write the settings reference from the settings' docstrings.
	$(BIN)/python docs/write_settings.py

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("hparam needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@echo "Installing TensorFlow and the rest into .venv. This takes a minute or two, once."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
