PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
NEW_ENOUGH = $(shell $(PYTHON) -c 'import sys; print(sys.version_info >= (3, 11))' 2>/dev/null)
TOO_OLD := fclkit needs Python 3.11 or later, and $(PYTHON) is older or missing: add PYTHON=python3.12, or the path of one

.PHONY: reports test lab lint refresh paper reproduce

# Starting a kernel and importing torch use one core, so two notebooks run at a time.
reports: $(READY)
	$(BIN)/fclkit run --jobs 2

# One thread each, as the files run side by side.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --nbval -n auto --maxprocesses 4 --dist loadfile

lab: $(READY)
	$(BIN)/jupyter lab notebooks $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

refresh: $(READY)
	$(BIN)/python -m fclkit.reporting.refresh $(NOTEBOOKS)
	$(BIN)/python -m fclkit.reference > docs/api.md

paper: $(READY)
	$(BIN)/fclkit paper $(ARGS)

reproduce: $(READY)
	$(BIN)/fclkit reproduce $(ARGS)

# Byte-compiling all of torch would take minutes. Python compiles what it imports, and must keep it.
unexport PYTHONDONTWRITEBYTECODE
$(READY): pyproject.toml
	$(if $(wildcard $(BIN)/pip),,$(if $(filter True,$(NEW_ENOUGH)),$(PYTHON) -m venv .venv,$(error $(TOO_OLD))))
	$(BIN)/python -m pip install --no-compile --editable '.[lab,dask,private,transformers,test,lint]'
	touch $@
