PYTHON ?= python3
BIN := .venv/bin
RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: study demo install test test-slow benchmark

study: .venv/installed
	$(BIN)/polyspan study CartPole-v1 --methods single lop span --seeds 5

demo: .venv/installed
	$(BIN)/polyspan train Pendulum-v1 --out $(RUN)
	$(BIN)/polyspan adapt $(RUN) --variant length-x1.5 --out $(RUN)/adapted.safetensors --plot $(RUN)/trials.png

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

test-slow: .venv/installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 -m slow

benchmark: .venv/installed-dev
	$(BIN)/python benchmarks/speed.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
