PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-windows soak lint bench bench-postgres bench-usage bench-dashboard

demo: $(VENV)/.base
	$(BIN)/python examples/outbox/demo.py

test: $(VENV)/.dev
	$(BIN)/pytest -n 2

soak: $(VENV)/.dev
	cd tests && $(abspath $(BIN))/python -m support.world 1000000

# Under Wine a process takes seconds to start, so the tests that start hundreds are left to a real Windows.
WINDOWS_TESTS ?= tests/windows tests/behaviour tests/model tests/store tests/services tests/usage \
	$(addprefix --ignore=tests/,services/test_reconciler.py usage/test_command.py usage/test_known_totals.py usage/test_properties.py)

test-windows:
	tests/windows/wine -m pytest -p no:cacheprovider $(WINDOWS_TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python bench/runtime.py
	$(BIN)/python bench/waiting.py
	$(BIN)/python bench/scale.py
	$(BIN)/python bench/workflows.py
	$(BIN)/python bench/extensions.py
	$(BIN)/python bench/headless.py

bench-postgres: $(VENV)/.bench
	$(BIN)/python bench/fleet.py

bench-usage: $(VENV)/.base
	$(BIN)/python bench/usage.py

bench-dashboard: $(VENV)/.dev
	$(BIN)/python bench/dashboard.py

$(VENV)/.base: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[$*]'
	touch $@
