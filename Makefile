PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint docs notebooks install lock

demo: install
	$(BIN)/tngp compare --method kernel --widths 32,128,512 --out tngp-report
	$(BIN)/tngp compare --toy low-rank --widths 1,2,4 --out tngp-report/low-rank

test: install
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

test-slow: install
	$(BIN)/pytest -n 2 --dist worksteal -m slow $(ARGS)

notebooks: install
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python notebooks/run.py $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

# It reads every page afresh, since Sphinx cannot see that a name was added to a package.
docs: install
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs \
		--doctree-dir build/doctrees . build/manual
	cp build/manual/README.html build/manual/index.html

install: $(VENV)/installed

$(VENV)/installed: requirements.lock pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-deps -r requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps -e .
	touch $@

# Needs uv. One file locks both Python stacks, through environment markers.
lock:
	uv pip compile pyproject.toml --universal --python-version 3.11 --extra dev \
		--no-annotate --no-header -o requirements.lock
