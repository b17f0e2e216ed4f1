PYTHON ?= python3
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# More than two cores can run, since many tests wait for a server or a time-out.
TEST_PROCESSES ?= 4
# Without bytecode, each of the tests' many starts of gpuready would compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint lab lab-all lab-tools bench

demo: .venv/installed
	@$(BIN)/gpuready demo

# The hosts' trees are 300,000 files. They go into memory, if programs may run there and it has
# room, and each is deleted once its test has passed.
test: PYTEST_DEBUG_TEMPROOT ?= $(shell findmnt -bno AVAIL,OPTIONS /dev/shm | \
	awk 'END { if ($$1 > 4e9 && !/noexec/) print "/dev/shm" }')
test: .venv/installed
	PYTEST_DEBUG_TEMPROOT=$(PYTEST_DEBUG_TEMPROOT) \
	$(BIN)/pytest --numprocesses $(TEST_PROCESSES) --dist loadfile --no-loadscope-reorder \
		-o tmp_path_retention_policy=failed

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy --strict src
	$(BIN)/python -m scripts.check_shell

lab-tools:
	$(SUDO) tests/lab/install-tools.sh

lab: .venv/installed lab-tools
	$(SUDO) tests/lab/run.sh 'not extended' tests/lab

lab-all: .venv/installed lab-tools
	$(SUDO) tests/lab/run.sh 'extended or not extended' tests/lab tests/integration/test_drain_*.py

bench: .venv/installed lab-tools
	status=0; for name in fleet against_release growth compliant_apply html_report report_sizes device_filters redaction; do \
		$(SUDO) $(BIN)/python -m benchmarks.$$name || status=1; \
	done; exit $$status

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
