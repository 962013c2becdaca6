# Each target sets up its own virtual environment; only Python 3.11+ and make are needed.
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= dev,docs,encoders,onnx
WORKERS ?= 2
BIN := $(VENV)/bin
WITH_EXTRAS := $(VENV)/.installed-$(EXTRAS)

.PHONY: demo test test-lowest lint docs tutorials install-check

demo: $(VENV)/.installed
	$(BIN)/pplcrowd demo

test: $(WITH_EXTRAS)
	$(BIN)/pytest -q -n $(WORKERS) --dist worksteal

# The same tests with the lowest version of each dependency that pyproject.toml admits.
test-lowest: | $(BIN)/python
	$(BIN)/python -m pip install -q uv
	$(BIN)/uv venv -q --allow-existing --python $(BIN)/python $(VENV)-lowest
	$(BIN)/uv pip install -q --python $(VENV)-lowest --resolution lowest-direct -e '.[$(EXTRAS)]'
	$(VENV)-lowest/bin/pytest -q -n $(WORKERS) --dist worksteal

lint: $(WITH_EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# From nothing each time, because Sphinx checks only the links of the pages that it rebuilds.
docs: $(WITH_EXTRAS)
	rm -rf build/site build/doctrees
	$(BIN)/sphinx-build -q -W -c docs -d build/doctrees . build/site
	@echo "Open build/site/index.html"

tutorials: $(WITH_EXTRAS)
	$(BIN)/python docs/_site/tutorials.py

install-check: $(WITH_EXTRAS)
	bash .ci/install-check $(BIN)/python

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(WITH_EXTRAS): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$(EXTRAS)]'
	touch $@ $(VENV)/.installed
