PYTHON ?= python3
VENV ?= .venv
# A folder of labelled public captures, with a labels.csv, to train on beside the corpus.
PUBLIC ?=
# The captures that `corpus/record.py --captures` kept, for the baseline.
RECORDINGS ?=

BIN = $(VENV)/bin

.PHONY: demo test lint profiles model baseline

demo: $(VENV)/.installed
	$(BIN)/trafficd replay pcaps

test: $(VENV)/.dev
	$(BIN)/pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict trafficd
	$(BIN)/lint-imports --no-cache

profiles: model baseline

model: $(VENV)/.installed
	rm -f profiles/new.npz
	$(BIN)/trafficd train corpus/flows $(if $(PUBLIC),$(PUBLIC) --labels $(PUBLIC)/labels.csv) \
		--alone --config profiles/training.yaml --output profiles/new.npz
	mv profiles/new.npz profiles/default.npz

baseline: $(VENV)/.installed
	$(BIN)/python -m scenarios.baseline profiles/baseline.npz $(PUBLIC) $(RECORDINGS)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
