PYTHON ?= python3
BIN := .venv/bin
OUT := runs/$(shell date +%Y%m%d-%H%M%S)

.PHONY: run test setup

run: setup
	$(BIN)/flrsp run capture-rounds=10 --out $(OUT)
	$(BIN)/flrsp audit $(OUT) --budget 105 --out $(OUT)/audit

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
