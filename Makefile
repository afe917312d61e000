PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run demo test test-node lint bench proto manifests tools

run: .venv/.runtime  ## a backend and this machine's agent, on loopback
	$(BIN)/elbowroom up --state-dir .state

demo: .venv/.runtime  ## a dozen simulated nodes and the dashboard
	$(BIN)/elbowroom demo

test: tools  ## everything that needs no kubelet, or some of it: make test ARGS="-k spool"
ifdef ARGS
	$(BIN)/pytest $(ARGS)
else
	$(BIN)/pytest -m alone
	$(BIN)/pytest -m 'not alone' --numprocesses 2 --dist loadfile
endif

test-node: tools  ## the image and the chart on a real kubelet, in a sandbox, and the agent in emulated machines; needs root
	$(BIN)/pytest tests/node $(ARGS)

bench: tools  ## every benchmark, or some: make bench ONLY="extender scale"
	$(BIN)/python -m tests.bench $(ONLY)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint proto
	PATH="$(CURDIR)/$(BIN):$$PATH" proto/generate --check

proto: .venv/.dev  ## the committed stubs, from the .proto files
	PATH="$(CURDIR)/$(BIN):$$PATH" proto/generate

manifests: tools  ## the plain manifests, from the chart
	PATH="$$($(BIN)/python -m tests.support.tools helm):$$PATH" deploy/render

tools: .venv/.dev
	$(BIN)/python -m tests.support.tools

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	touch $@ .venv/.runtime
