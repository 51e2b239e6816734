# Each target sets up what it needs in $(VENV), at the versions in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# A thread each, since the two workers fill the cores.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-quick lint constraints

demo: $(VENV)/installed-hf
	$(BIN)/supmimic demo

test: $(VENV)/installed-test
	$(PYTEST)

test-quick: $(VENV)/installed-test
	$(PYTEST) -m "not slow"

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# Records the environment as the tested set. Run it after the tests pass on newer versions.
constraints:
	echo '# The tested versions, for `pip install -c`. Written by `make constraints`.' > constraints.txt
	echo '# numba stays at the version that vLLM pins, and numpy at one that this numba takes.' >> constraints.txt
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' >> constraints.txt

$(VENV)/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable '.[$*]'
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
