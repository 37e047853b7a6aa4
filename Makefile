BIN := .venv/bin
INSTALLED := .venv/installed
ORACLES := .venv/oracles/installed

# uv finds or downloads the Python of .python-version. A machine without uv gets a private copy.
UV := $(or $(shell command -v uv),.uv/bin/uv)

.PHONY: quickstart test test-slow test-gpu lint install oracles syntax s3-server encoders constraints

quickstart: $(INSTALLED)
	$(BIN)/threatweave quickstart

test: $(INSTALLED)
	$(BIN)/python -m pytest -q

test-slow: $(INSTALLED) $(ORACLES)
	$(BIN)/python -m pytest -q -m slow --durations=15

test-gpu: $(INSTALLED)
	$(BIN)/python -m pytest -q -m gpu

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

install: $(INSTALLED)

oracles: $(ORACLES)

# spaCy's English model, which is not on PyPI. Without it, the tests that need it skip.
syntax: $(INSTALLED)
	micromamba create --quiet --yes --no-deps --prefix $(CURDIR)/.venv/syntax -c conda-forge spacy-model-en_core_web_sm=3.8.0
	dirname $$(find $(CURDIR)/.venv/syntax -name 'en_core_web_sm-*.dist-info') > $$(echo .venv/lib/*/site-packages)/syntax.pth

# An S3-compatible server for the two-node test, which skips without it.
s3-server: $(INSTALLED)
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/seaweedfs -c conda-forge seaweedfs
	ln -sf ../seaweedfs/bin/weed $(BIN)/weed

# The first extraction downloads the bundled models' encoders. Their tests skip without them.
encoders: $(INSTALLED)
	echo "APT28 used X-Agent." | $(BIN)/threatweave extract - --model bundled --format csv

# Moves every pin to the latest release that pyproject.toml allows.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --all-extras --no-header --no-annotate pyproject.toml --output-file constraints.txt

# Without bytecode, each of the many processes that Ray starts would compile its imports again.
$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python$(file <.python-version)
	$(UV) pip install --quiet --compile-bytecode --python .venv --constraints constraints.txt --editable '.[dev,syntax]'
	touch $@

# Replaces an environment of another Python version.
$(BIN)/python3.%: | $(UV)
	$(UV) venv --quiet --clear --python 3.$* .venv

# The tools that check our STIX. pycti's pins conflict with MLflow's, so they are installed apart.
$(ORACLES): tests/oracle-requirements.txt | $(INSTALLED)
	$(UV) venv --quiet --clear .venv/oracles
	$(UV) pip install --quiet --compile-bytecode --python .venv/oracles --requirements $<
	touch $@

# Run from the root directory, since pyenv's python3 fails here if it lacks the project's version.
.uv/bin/uv:
	cd / && python3 -m venv $(CURDIR)/.uv
	.uv/bin/python -m pip install --quiet uv
