PYTHON ?= python3
BIN := .venv/bin
OUT := runs/$(shell date +%Y%m%d-%H%M%S)

.PHONY: run test setup

run: setup
	$(BIN)/flrsp run --out $(OUT)

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
