PYTHON ?= python3
OLDEST_PYTHON ?= python3.11
BIN := .venv/bin

.PHONY: test lint wheel oldest demo bench
test: .venv/ready
	$(BIN)/pytest -q

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/import_cycles.py

# The wheel must hold everything: run what it installs, in place of the checkout.
wheel: .venv/ready
	rm -rf build/wheel
	$(BIN)/pip install --quiet --no-deps --target build/wheel .
	cd build/wheel && ../../$(BIN)/python -m gpfuse fit ../../examples/xfoil_runs.csv \
		--inputs camber,thickness,alpha --output cl --source source --target fine --report cl.html

# Each dependency at the lower bound that pyproject.toml gives it. Those have wheels for the oldest Python only.
oldest:
	$(OLDEST_PYTHON) -m venv --clear .venv-oldest
	$(OLDEST_PYTHON) .ci/oldest_requirements.py > .venv-oldest/constraints.txt
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/constraints.txt --editable ".[test]"
	.venv-oldest/bin/pytest -q

demo: .venv/ready
	$(BIN)/python examples/xfoil_demo.py

# The peers get an environment of their own. Example: make bench ARGS="single --data ~/tables"
bench: .venv-peers/ready
	.venv-peers/bin/python -m benchmarks $(ARGS)

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv-peers/ready: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement benchmarks/requirements.txt --editable .
	touch $@
