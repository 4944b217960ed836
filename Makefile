PYTHON ?= python3
BIN := .venv/bin

.PHONY: test lint wheel demo bench
test: .venv/ready
	$(BIN)/pytest -q

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The wheel must hold everything: run what it installs, in place of the checkout.
wheel: .venv/ready
	rm -rf build/wheel
	$(BIN)/pip install --quiet --no-deps --target build/wheel .
	cd build/wheel && ../../$(BIN)/python -m gpfuse fit ../../examples/xfoil_runs.csv \
		--inputs camber,thickness,alpha --output cl --source source --target fine --report cl.html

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
