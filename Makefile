PYTHON ?= python3
BIN := .venv/bin
OUT := runs/$(shell date +%Y%m%d-%H%M%S)

.PHONY: run test lint pytest setup

# The audit's exit codes 3 and 4 are verdicts, `leaks` and `inconclusive`, and no failure.
run: setup
	$(BIN)/flrsp run capture-rounds=10 --out $(OUT)
	$(BIN)/flrsp audit $(OUT) --updates 1 --budget 30 --out $(OUT)/audit || test $$? -eq 3 -o $$? -eq 4

test: lint pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -m 'not recorded'

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
