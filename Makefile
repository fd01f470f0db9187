PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)

# The installer's output goes to a log, which is shown only if it fails.
LOG := $(VENV)/install.log
pip-install = echo "Installing polyspan into $(VENV)"; \
	$(BIN)/python -m pip install $(1) > $(LOG) 2>&1 || { tail -n 40 $(LOG); exit 1; }

.PHONY: demo study install docs lint test test-quick test-oldest test-slow benchmark

demo: $(VENV)/installed
	$(BIN)/polyspan train Pendulum-v1 --seed 1 --out $(RUN)
	$(BIN)/polyspan adapt $(RUN) --scale mass=2 --simulator --episodes 5 --seed 1 \
		--out $(RUN)/adapted.safetensors --plot $(RUN)/trials.png

study: $(VENV)/installed
	$(BIN)/polyspan study CartPole-v1 --methods single lop span --seeds 5

install: $(VENV)/installed

docs: $(VENV)/installed-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build --quiet
	@echo "Open site/index.html. To search the manual too, run: $(BIN)/python -m mkdocs serve"

test: lint test-quick

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-quick: $(VENV)/installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

# The quick tests, with every dependency at the lower bound that pyproject.toml declares.
test-oldest:
	mkdir -p $(VENV)-oldest
	$(PYTHON) .ci/oldest.py > $(VENV)-oldest/pins.txt
	$(MAKE) test-quick VENV=$(VENV)-oldest PINS="--constraint $(VENV)-oldest/pins.txt"

test-slow: $(VENV)/installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 -m slow

benchmark: $(VENV)/installed-dev
	@$(call pip-install,popgym minatar)
	$(BIN)/python benchmarks/speed.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	@$(call pip-install,--editable .)
	@touch $@

$(VENV)/installed-docs: pyproject.toml | $(BIN)/python
	@$(call pip-install,--editable ".[docs]")
	@touch $@ $(VENV)/installed

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	@$(call pip-install,--editable ".[dev]" $(PINS))
	@touch $@ $(VENV)/installed $(VENV)/installed-docs
