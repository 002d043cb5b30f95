PYTHON ?= python3
PYTHONS ?= python3.11 python3.12 python3.13
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := pytest --numprocesses 2 --dist loadgroup

.PHONY: demo test validate lint docs benchmark oldest installs

demo: $(VENV)/.installed
	$(BIN)/doobridge demo

test: $(VENV)/.installed-dev
	$(BIN)/$(PYTEST) -m 'not slow'

validate: $(VENV)/.installed-dev
	$(BIN)/$(PYTEST) -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.installed-docs
	$(BIN)/mkdocs build

# EXTRA=benchmark adds the training step's peer, which needs PyTorch.
benchmark: $(VENV)/.installed-$(or $(EXTRA),dev)
	$(BIN)/python -m benchmark $(ARGS)

oldest: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --clear --python $(firstword $(PYTHONS)) $(VENV)/oldest
	$(BIN)/uv pip install --python $(VENV)/oldest --resolution lowest-direct --editable '.[dev]'
	$(VENV)/oldest/bin/$(PYTEST)

installs: | $(BIN)/pip
	rm -rf dist && $(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	set -e; for python in $(PYTHONS); do for source in $(CURDIR)/dist/*.whl git+file://$(CURDIR); do \
		place=$$(mktemp -d); $$python -m venv $$place; \
		(cd $$place && bin/pip install --quiet --no-compile $$source && bin/doobridge demo); \
		rm -r $$place; \
	done; done

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
