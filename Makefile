PYTHON ?= python3
FUZZ_SECONDS ?= 5
BIN = .venv/bin

.PHONY: demo paper test test-slow lint fuzz docs

demo: .venv/installed
	$(BIN)/fuzzyflow run pipelines/quickstart.ff

paper: .venv/installed
	$(BIN)/fuzzyflow run pipelines/paper.ff

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: .venv/installed-dev
	for parser in program model table; do $(BIN)/python tests/fuzz.py $$parser $(FUZZ_SECONDS) || exit; done

docs: .venv/installed
	$(BIN)/python -c "from fuzzyflow.language.reference import render_markdown; print(render_markdown())" > docs/stages.md

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --group dev
	touch $@
