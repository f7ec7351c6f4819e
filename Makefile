PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# An installed package has its bytecode. Without it, each process of a test or benchmark would compile Bide anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: docs demo test test-frozen test-plain test-lowest test-newest test-oldest-sqlite test-windows soak chaos lint bench bench-postgres bench-usage bench-dashboard

demo: $(VENV)/.base
	$(BIN)/python examples/outbox/demo.py

test: $(VENV)/.dev
	$(BIN)/pytest -n 2

test-frozen: $(VENV)/.dev
	$(BIN)/pytest -q tests/frozen/builds.py

test-plain: $(VENV)/.dev
	$(BIN)/pytest -q tests/installs/plain.py

# A quick set that uses each dependency, for the two ends of what pyproject.toml allows.
QUICK_TESTS ?= tests/model tests/api/test_enqueueing.py tests/api/test_arguments.py \
	tests/execution/test_commands.py tests/system/test_watch.py tests/extensions/test_brokers.py \
	tests/extensions/test_policy.py tests/usage/test_reports.py tests/web/test_access.py
QUICK_TOOLS := hypothesis pydantic pytest pytest-timeout standardwebhooks
NEWEST_PYTHON ?= python3.14

# Its arguments are a name, an interpreter and a file of constraints.
define quick
	$(2) -m venv --clear --without-pip .venv-$(1)
	$(BIN)/python -m pip --python .venv-$(1) install --quiet --no-compile -c $(3) -e '.[all,postgres]' $(QUICK_TOOLS)
	.venv-$(1)/bin/python -m pytest -q -p no:cacheprovider $(QUICK_TESTS)
endef

test-lowest: $(VENV)/.dev
	$(BIN)/python tests/installs/lowest.py > $(VENV)/lowest.txt
	$(call quick,lowest,$(PYTHON),$(VENV)/lowest.txt)

test-newest: $(VENV)/.dev
	$(call quick,newest,$(NEWEST_PYTHON),constraints.txt)

# Between them, these use nearly every statement that Bide gives to SQLite.
SQLITE_TESTS ?= tests/engine tests/workflows/test_workflows.py tests/store/test_sqlite.py tests/store/test_backups.py \
	tests/api/test_search.py tests/usage/test_reports.py
OLDEST_SQLITE := LD_LIBRARY_PATH=$(abspath .venv-sqlite) LD_PRELOAD=$(abspath .venv-sqlite)/missing.so

test-oldest-sqlite: $(VENV)/.dev
	test -f .venv-sqlite/missing.so || tests/installs/oldest-sqlite .venv-sqlite
	$(OLDEST_SQLITE) $(BIN)/python -c 'import sqlite3; assert sqlite3.sqlite_version_info[:2] == (3, 34), sqlite3.sqlite_version'
	$(OLDEST_SQLITE) $(BIN)/pytest -q -p no:cacheprovider -k 'not postgres' $(SQLITE_TESTS)

soak: $(VENV)/.dev
	cd tests && $(abspath $(BIN))/python -m support.world 1000000

# It takes about an hour. On SQLite it has mounts of its own, so that it can fill a real disk.
FAULTS ?= 5000

chaos: $(VENV)/.dev
	cd tests && unshare -Urm $(abspath $(BIN))/python -m chaos.run --store sqlite --own-mounts --faults $(FAULTS)
	cd tests && $(abspath $(BIN))/python -m chaos.run --store postgres --faults $(FAULTS)

# Under Wine a process takes seconds to start, so the tests that start hundreds are left to a real Windows.
WINDOWS_TESTS ?= $(addprefix tests/,windows api engine workflows model store service android usage) \
	$(addprefix --ignore=tests/,api/test_async.py api/test_connections.py workflows/test_sagas.py) \
	$(addprefix --ignore=tests/,service/test_reconciler.py usage/test_command.py usage/test_known_totals.py usage/test_properties.py)

test-windows:
	tests/windows/wine -m pytest -p no:cacheprovider $(WINDOWS_TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build --strict

bench: $(VENV)/.bench
	$(BIN)/python bench/runtime.py
	$(BIN)/python bench/waiting.py
	$(BIN)/python bench/workers.py
	$(BIN)/python bench/scale.py
	$(BIN)/python bench/many.py
	$(BIN)/python bench/workflows.py
	$(BIN)/python bench/extensions.py
	$(BIN)/python bench/headless.py

bench-postgres: $(VENV)/.bench
	$(BIN)/python bench/fleet.py
	$(BIN)/python bench/web_enqueue.py

bench-usage: $(VENV)/.bench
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
