PYTHON ?= python3
PYTHON_312 ?= python3.12
VENV := .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := $(VENV)/.ready

.PHONY: install quickstart test test-full test-3.12 test-gpu docs benchmark

install: $(READY)

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("nmt-jax needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	@touch $@

quickstart: $(READY)
	@$(BIN)/python scripts/quickstart.py

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-full: test test-3.12 test-gpu
	$(BIN)/python -m pip install --quiet --constraint requirements.txt --editable '.[peers]'
	$(BIN)/pytest -m full --numprocesses 2

# TPU workers install Python 3.12, and with it a newer JAX than the one that requirements.txt pins.
test-3.12:
	$(PYTHON_312) -m venv $(VENV)-3.12
	$(subst $(VENV),$(VENV)-3.12,$(BIN))/python -m pip install --quiet --upgrade --no-compile --editable '.[dev]'
	$(subst $(VENV),$(VENV)-3.12,$(BIN))/pytest --numprocesses 2 --dist loadfile

# XLA's GPU compiler stays out of the environment, for with it every command would look for a GPU.
test-gpu: $(READY)
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target build/gpu-compiler nvidia-cuda-nvcc-cu12 nvidia-cuda-runtime-cu12 \
		$$($(BIN)/python -c "from jaxlib import __version__ as v; print(f'jax-cuda12-pjrt=={v} jax-cuda12-plugin=={v}')")
	PYTHONPATH=$(CURDIR)/build/gpu-compiler $(BIN)/pytest -m full --numprocesses 2 tests/training/test_gpu_compiler.py

docs: $(READY)
	$(BIN)/python scripts/config_keys.py > docs/config.md

benchmark: $(READY)
	$(BIN)/python -m pip install --quiet --constraint requirements.txt --editable '.[benchmark]'
	$(BIN)/python -m benchmarks.compare $(DATA) $(if $(ONLY),--only $(ONLY))
