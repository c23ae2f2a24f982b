PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo unit test matrix systems platforms troubles inside lint generate bench

demo: $(VENV)/.product
	@$(BIN)/dask-vitals demo

unit: $(VENV)/.dev
	$(BIN)/pytest -q tests/unit $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -n 6 --dist loadfile --no-loadscope-reorder $(ARGS)

matrix: $(VENV)/.dev
	.ci/matrix

systems: $(VENV)/.dev
	for system in macos windows; do \
		VITALS_TEST_SYSTEM=$$system PYTHONPATH=tests/simulated $(BIN)/pytest -q tests/unit $(ARGS) || exit; \
	done

platforms: $(VENV)/.dev
	$(BIN)/pytest -n 3 --dist loadfile -m platforms $(ARGS)

troubles: $(VENV)/.dev
	$(BIN)/python -m tests.harness.troubles $(ARGS)

inside: $(VENV)/.dev
	$(BIN)/python -m tests.harness.inside --follow $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(VENV)/.dev
	$(BIN)/python -m tools.generate

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "Python 3.10 or later is needed: make PYTHON=python3.12")'
	@$(PYTHON) -m venv $(VENV) || { echo "On Debian or Ubuntu, install python3-venv first."; exit 1; }

$(VENV)/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	@touch $@ $(VENV)/.product
