PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(sort $(shell find engine activities workflows client worker testing cli -name '*.py'))

# Every attempt and command starts Python, which would otherwise compile our modules each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install check test demo bench chaos

# A strict editable install links each file, so it is made again when the list of files changes.
install: .venv/dependencies
	@echo '$(SOURCES)' | cmp -s - .venv/sources && test -d build || { \
	  $(BIN)/pip install --quiet --no-deps --editable . --config-settings editable_mode=strict && \
	  echo '$(SOURCES)' > .venv/sources; }

.venv/dependencies: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]' --config-settings editable_mode=strict
	@echo '$(SOURCES)' > .venv/sources
	@touch $@

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile

demo: install
	$(BIN)/python examples/demo.py

SEEDS ?= 1
chaos: install
	cd tests && ../$(BIN)/python -m chaos $(SEEDS)

bench: install
	$(BIN)/python benchmarks/placement.py
	$(BIN)/python benchmarks/jobs.py --json build/bench.json --chart build/bench.png $(PARTS)
