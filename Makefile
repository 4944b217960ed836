PYTHON ?= python3
BIN := .venv/bin

.PHONY: test lint demo bench
test: .venv/compiled
	$(BIN)/pytest -q

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/compiled
	$(BIN)/python examples/xfoil_demo.py

# The peers get an environment of their own. Example: make bench ARGS="single --data ~/tables"
bench: .venv-peers/ready .venv/compiled
	.venv-peers/bin/python -m benchmarks $(ARGS)

# Numba's cache misses a change in a function that a cached one calls.
.venv/compiled: .venv/ready $(wildcard src/gpfuse/numerics/*.py)
	rm -rf src/gpfuse/numerics/__pycache__
	touch $@

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv-peers/ready: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement benchmarks/requirements.txt --editable .
	touch $@
