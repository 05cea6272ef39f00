# `make demo` and `make test` do all the set-up on a fresh Debian or Ubuntu machine.
PYTHON ?= python3
BIN := .venv/bin
PIP := RPY2_CFFI_MODE=ABI $(BIN)/pip install --quiet --constraint constraints.txt
# Each of pytest's processes has one core, on which a library's threads would wait for each other.
ONE_THREAD := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1
CPU_TORCH := $(shell grep ^torch== constraints.txt)+cpu

.PHONY: demo test lint r-check site bench bytecode stubs weights install system

demo: install
	$(BIN)/picnc demo picnc-demo --overwrite

# The first two checks each use one core, and pytest uses all.
test: .venv/for-tests bytecode
	$(MAKE) --jobs 2 lint r-check
	$(ONE_THREAD) $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile

lint: site
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

r-check: .venv/for-tests
	sh tools/check-r-package.sh

site: .venv/for-tests
	$(BIN)/python tools/build_site.py site

bench: .venv/for-tests bytecode
	$(BIN)/python -m benchmarks $(ONLY)

# As pip does for an ordinary install. Under PYTHONDONTWRITEBYTECODE each process would compile anew.
bytecode: .venv/installed
	$(BIN)/python -m compileall -q picnc_r r_bridge

stubs: .venv/for-tests
	$(BIN)/python tools/write_stubs.py

weights: .venv/for-tests
	$(BIN)/python -m benchmarks.weights

install: .venv/installed

system:
	@sh tools/install-system-packages.sh $(PYTHON)

.venv/installed: pyproject.toml constraints.txt | system
	@echo "Creating .venv with the versions in constraints.txt"
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	$(BIN)/picnc setup
	touch $@

.venv/for-tests: .venv/installed
	$(PIP) --editable '.[test]'
	@$(BIN)/pip show --quiet torch 2>/dev/null || $(PIP) '$(CPU_TORCH)' 2>/dev/null || \
	  echo "pip found no $(CPU_TORCH), so the tests that need torch skip. See docs/install.md."
	touch $@
