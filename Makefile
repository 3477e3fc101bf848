# Every target sets up what it needs in .venv. `make PYTHON=python3.13 ...` picks the interpreter.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
INSTALL := $(PIP) --no-build-isolation --config-settings=build-dir=$(abspath $(VENV))/build
export PATH := $(BIN):$(PATH)

SOURCES := meson.build $(shell find src -not -path '*/__pycache__*')

.PHONY: demo setup test test-device lint bench peers vscode clean

demo: $(VENV)/.shapegrad
	@$(BIN)/python examples/demo.py

setup: $(VENV)/.shapegrad $(VENV)/.test

test: setup
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

# `make test-device DEVICE=cuda` installs that device's extra, and runs the same tests on it. Workers share its memory.
DEVICE ?= xla:cpu
test-device: setup
	$(INSTALL) '.[$(firstword $(subst :, ,$(DEVICE)))]'
	SHAPEGRAD_TEST_DEVICE=$(DEVICE) XLA_PYTHON_CLIENT_PREALLOCATE=false \
		$(BIN)/python -m pytest -n auto --maxprocesses 4 tests/device $(ARGS)

lint: setup
	ruff check .
	ruff format --check .
	clang-format --dry-run --Werror $(filter %.c %.h,$(SOURCES))
	mypy --strict src
	mypy --strict tests/nn/typed_usage.py
	mypy --strict tests/torch_dialect/typed_usage.py
	mypy --strict tests/torch_dialect/nn/typed_usage.py
	lint-imports

bench: $(VENV)/.shapegrad $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# With PyTorch present, `make test` also compares every layer with it. With JAX, it tests guards on PyTrees.
peers: $(VENV)/.peers

# The VS Code extension. It needs neither the venv nor npm.
vscode:
	$(PYTHON) tools/pack_extension.py dist/shapegrad.vsix

clean:
	rm -rf $(VENV) build

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "shapegrad needs Python 3.11 or newer")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%: requirements/%.txt | $(BIN)/python
	$(PIP) -r $<
	@touch $@

# A real install, not an editable one, so that the tests see what users get. The kept build folder makes it quick.
$(VENV)/.shapegrad: $(VENV)/.build pyproject.toml $(SOURCES)
	$(INSTALL) '.[examples]'
	@touch $@

.PRECIOUS: $(VENV)/.%
