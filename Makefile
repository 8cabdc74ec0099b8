PYTHON ?= python3
VENV ?= .venv
SUITE ?= codecs
ARCHITECTURES ?= x86_64 aarch64
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
SUPPORTED := PYTHONPATH=tests/support $(BIN)/python

C_SOURCES := $(shell find csrc scripts tests -name '*.[ch]')
SOURCES := $(shell find streamd plugins csrc -type f -not -name '*.pyc') meson.build meson.options
WERROR := $(if $(CI),true,false)

.PHONY: install demo test lint wheels fuzz plot bench clean

install: $(VENV)/.installed

$(VENV)/.tools: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("streamd needs Python 3.11 or later. Name one in PYTHON, or see docs/install.md")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet meson-python ninja 'cffi>=2.1'
	touch $@

$(VENV)/.installed: $(VENV)/.tools $(SOURCES)
	$(BIN)/pip install --quiet --no-build-isolation --config-settings=build-dir=build \
		--config-settings=setup-args=-Dwerror=$(WERROR) '.[dev]'
	touch $@

demo: install
	$(SUPPORTED) bench/demo.py $(if $(FILE),"$$FILE")

test: install
	$(BIN)/pytest --numprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=plugins:plugins/streamd-image/src $(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(C_SOURCES)

wheels: $(VENV)/.tools
	$(BIN)/pip install --quiet 'auditwheel>=6.4' patchelf wheel
	$(foreach arch,$(ARCHITECTURES),scripts/build_wheel $(arch) --config-settings=setup-args=-Dwerror=$(WERROR) &&) true

fuzz: install
	$(BIN)/pip install --quiet 'atheris>=3'
	$(BIN)/python fuzz/run.py "$$TARGET" $(or $(SECONDS),600)

plot: install
	$(SUPPORTED) bench/plot.py

bench: install
	$(SUPPORTED) bench/$(SUITE)_bench.py $(if $(CORPUS),"$$CORPUS") $(ARGS)

clean:
	rm -rf build $(VENV)
