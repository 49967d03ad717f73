PYTHON ?= python3.15
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/ready
	$(BIN)/knownby demo

# Two workers fill both cores, so thread pools would only compete. The tests start many processes.
ONE_THREAD := PYTHON_CPU_COUNT=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 POLARS_MAX_THREADS=1

test: .venv/ready
	$(BIN)/python -m compileall -q src
	$(ONE_THREAD) $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable . --group dev
	touch $@
