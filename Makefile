PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# More than there are cores, since many tests wait for other processes.
WORKERS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)
# Where Debian's dataset-fashion-mnist puts it.
FASHION ?= /usr/share/datasets/fashion-mnist

.PHONY: demo test lint checks bench

demo: $(VENV)/installed-coordinator
	$(BIN)/edgefed demo

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest -n $(WORKERS) --dist worksteal

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-dev
	$(BIN)/python tools/bench.py $(FASHION)

checks: check-aarch64 check-versions check-install

check-%: $(VENV)/installed-dev
	$(BIN)/python tools/check_$*.py

$(VENV)/installed-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	$(BIN)/python -m compileall -q edge_agent coordinator  # As pip does for any other install.
	touch $@
