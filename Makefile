PYTHON ?= python3
VENV ?= .venv
ARGS ?= +op=gemm
BIN = $(VENV)/bin
# On Linux, PyTorch's default build brings gigabytes of CUDA libraries, so only the CPU build is asked for.
TORCH ?= torch==2.13.0$(if $(filter Linux,$(shell uname -s)),+cpu)

.PHONY: gpu-check native run test lint format

run: $(VENV)/.installed
	$(BIN)/python -m pipeline $(ARGS)

# The tests start hundreds of processes, so bytecode is kept even where the environment turns that off.
# It is written as modules are first imported, which is quicker than pip compiling every dependency whole.
test: $(VENV)/.installed-dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n 2 --dist worksteal -q

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m pipeline.codegen.native.generate --check

# Remakes the committed LLVM IR of the native runtime from its C source.
native: $(VENV)/.installed-dev
	$(BIN)/python -m pipeline.codegen.native.generate

# This installs nothing, so that it works on a machine with no network. See docs/gpus.md.
gpu-check:
	$(if $(wildcard $(VENV)/.installed),$(BIN)/python,$(PYTHON)) tests/benchmarks/gpu.py $(GPU_CHECK)

format: $(VENV)/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[dev]'
	@$(BIN)/pip show --quiet torch 2>/dev/null \
		|| $(BIN)/pip install --quiet --disable-pip-version-check --no-compile '$(TORCH)' \
		|| echo "pip found no $(TORCH), so the PyTorch tests will skip. Install PyTorch into $(VENV) to run them."
	@touch $@ $(VENV)/.installed
