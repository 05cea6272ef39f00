# `make demo` and `make test` do all the set-up on a fresh Debian or Ubuntu machine.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench stubs weights install system

demo: install
	$(BIN)/picnc demo picnc-demo --overwrite

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest
	sh tools/check-r-package.sh

bench: install
	$(BIN)/python -m benchmarks $(ONLY)

stubs: install
	$(BIN)/python tools/write_stubs.py

weights: install
	$(BIN)/python -m benchmarks.weights

install: .venv/installed

system:
	@sh tools/install-system-packages.sh $(PYTHON)

.venv/installed: pyproject.toml constraints.txt | system
	@echo "Creating .venv with the versions in constraints.txt"
	$(PYTHON) -m venv .venv
	RPY2_CFFI_MODE=ABI $(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test]'
	$(BIN)/picnc setup
	touch $@
