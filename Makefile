PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: study demo install test test-oldest test-slow benchmark

study: $(VENV)/installed
	$(BIN)/polyspan study CartPole-v1 --methods single lop span --seeds 5

demo: $(VENV)/installed
	$(BIN)/polyspan train Pendulum-v1 --out $(RUN)
	$(BIN)/polyspan adapt $(RUN) --variant length-x1.5 --out $(RUN)/adapted.safetensors --plot $(RUN)/trials.png

install: $(VENV)/installed

test: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

# The lower bounds of JAX and Gymnasium, as pyproject.toml declares them.
OLDEST = $(shell sed -nE 's/^ *"(jax|gymnasium)>=(.*)",/\1==\2/p' pyproject.toml)

test-oldest:
	$(MAKE) test VENV=$(VENV)-oldest PINS="$(OLDEST)"

test-slow: $(VENV)/installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 -m slow

benchmark: $(VENV)/installed-dev
	$(BIN)/python benchmarks/speed.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]" $(PINS)
	touch $@ $(VENV)/installed
