# `make report` judges the core backends and writes conformance-report/index.html.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CORE := -b reference -b numpy -b torch $(if $(filter Linux,$(shell uname -s)),-b triton)

# A strict editable install is a tree of links that mypy and editors can follow. It must be made again
# when a file is added or removed, which shows in the time stamp of the file's folder.
FOLDERS := $(shell find adapters cases harness kernels reference reports simulator -type d ! -name __pycache__)
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
EDITABLE := --config-settings editable_mode=strict --editable
# As pip does for a wheel: where Python may not write bytecode, each worker would compile it all again.
COMPILE := $(BIN)/python -m compileall -q build

# A library's faults depend on the instruction set, so the tests get the same one on every x86 machine.
AVX2 := $(if $(shell grep -sm1 avx512f /proc/cpuinfo),ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 \
	MKL_ENABLE_INSTRUCTIONS=AVX2 XLA_FLAGS=--xla_cpu_max_isa=AVX2 \
	NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR")

# One more than the cores, since many tests wait for a timeout or a process.
TESTERS := $(shell expr $$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) + 1)

.PHONY: report install test lint clean

report: $(VENV)/core.stamp $(VENV)/links.stamp
	$(BIN)/opconform run $(CORE)

install: $(VENV)/all.stamp $(VENV)/links.stamp

# Cases are judged in batches only without xdist. JAX compiles each new shape, so it gets one file of them;
# tests/adapters tries each of its ops.
test: install
	$(AVX2) $(BIN)/pytest -q cases -k 'not jax or nansum.cases.yaml'
	$(AVX2) $(BIN)/pytest -n $(TESTERS) --dist worksteal tests

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

clean:
	rm -rf $(VENV) build conformance-report *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) $(EDITABLE) '.[core]'
	$(COMPILE)
	touch $@ $(VENV)/links.stamp

$(VENV)/all.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) $(EDITABLE) '.[all,dev]'
	$(COMPILE)
	touch $@ $(VENV)/core.stamp $(VENV)/links.stamp

$(VENV)/links.stamp: $(FOLDERS) | $(BIN)/python
	$(INSTALL) --no-deps $(EDITABLE) .
	$(COMPILE)
	touch $@
