# Needs only Python 3.11 or later. Each target installs what it uses into a virtual environment here.
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
INSTALL := -m pip install -qq --disable-pip-version-check
ARGS ?=

.PHONY: help demo dev test lint bench faults fuzz

help:
	@echo "make demo     Watch a conversation being folded"
	@echo "make dev      Run Postgres, Redis, a worker, the server and Flower until Ctrl-C"
	@echo "make test     Run the tests"
	@echo "make lint     Run ruff and mypy"
	@echo "make bench    Run the benchmarks beside the peers"
	@echo "make faults   Run workers under kills, freezes and restarts"
	@echo "make fuzz     Search the parsers for crashes and slow input, for ten minutes"
	@echo "Pass arguments with ARGS, as in: make demo ARGS=chat.json"

demo dev: .venv/.installed-embedded
	@$(BIN)/python -m turnfold $@ $(ARGS)

test: .venv/.installed-test .venv/.templates examples/node/node_modules examples/typescript/node_modules \
		tests/formats/vercel/node_modules tests/server/proxy/node/node_modules
	$(BIN)/python -m pytest -n 3 $(ARGS)

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

faults: .venv/.installed-test
	$(BIN)/python -m tests.faults $(ARGS)

fuzz: .venv/.installed-test
	$(BIN)/python -m tests.fuzz $(ARGS)

bench: .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv/bin/pip .venv-bench/bin/pip:
	@test -n "$(PYTHON)" || { echo "No Python 3.11 or later was found. Name one: make PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv $(@:/bin/pip=)

.venv/.installed-%: pyproject.toml constraints.txt | .venv/bin/pip
	@echo "Installing into .venv. The first time takes a minute."
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable ".[$*]"
	@touch $@

# Only for the chat templates in it, so without its dependencies, among which is torch.
.venv/.templates: constraints.txt | .venv/bin/pip
	$(BIN)/python $(INSTALL) --constraint constraints.txt --no-deps trl
	@touch $@

# The tests that need Node.js skip without these.
%/node_modules:
	-@if command -v npm >/dev/null; then \
		npm install --silent --no-package-lock --no-audit --no-fund --prefix $*; fi

# The peers bring their own pins, so they get their own environment. Groups need pip 25.1.
.venv-bench/.installed: pyproject.toml | .venv-bench/bin/pip
	.venv-bench/bin/python $(INSTALL) "pip>=25.1"
	.venv-bench/bin/python $(INSTALL) --editable ".[embedded,semantic]" --group bench
	@touch $@
