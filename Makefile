PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
FLOORS := .venv-floors

.PHONY: demo up test test-slow test-floors test-compose lint format constraints

demo: $(INSTALLED)  ## the whole loop, from thumbs to a promoted model
	$(BIN)/prefloop demo

up: $(INSTALLED)  ## the API, a worker and the reward server
	$(BIN)/prefloop up

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile

# By default xdist keeps files of few tests for the end, and here those take longest.
test-slow: $(INSTALLED)  ## faults, several processes, browser, packaging
	$(BIN)/pytest -m slow -n 2 --dist loadfile --no-loadscope-reorder

test-floors: $(FLOORS)/.installed  ## short jobs on the lowest versions that pyproject.toml allows
	$(FLOORS)/bin/pytest --noconftest -m floors tests/deployment/test_floors.py

test-compose: $(INSTALLED)  ## the compose file under the Docker engine that `docker` reaches, apart from any real stack
	docker version
	$(BIN)/pytest -m compose --exitfirst --verbose --durations=0 tests/deployment/test_engine.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

constraints:
	{ head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable | sed 's/+.*//'; } > constraints.new
	mv constraints.new constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

$(FLOORS)/.installed: pyproject.toml scripts/floors.py
	test -x $(FLOORS)/bin/python || $(PYTHON) -m venv $(FLOORS)
	$(FLOORS)/bin/python scripts/floors.py > $(FLOORS)/floors.txt
	$(FLOORS)/bin/pip install --quiet --no-compile -c $(FLOORS)/floors.txt -e '.[all,quantization,liger]' pytest pytest-timeout
	touch $@
