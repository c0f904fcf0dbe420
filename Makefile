PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The rtx extra installs nothing but on Linux x86-64.
EXTRAS ?= rtx
READY := $(VENV)/.installed-$(EXTRAS)
# Each upload starts Python afresh, which would otherwise compile our sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-images test-gpu lint format docs gpu-report bench-gpu install pins

run: $(READY)
	$(BIN)/tensorgate serve --example $(ARGS)

# More workers than two cores need, since many tests wait. tests/conftest.py orders the files.
test: $(READY)
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder $(ARGS)

test-images: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile -m image $(ARGS)

test-gpu: $(READY)
	$(BIN)/pytest -m gpu $(ARGS)

gpu-report: $(READY)
	$(BIN)/python -m benchmarks.gpu_report $(ARGS)

bench-gpu: $(READY)
	$(BIN)/python -m benchmarks.gpu $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: $(READY)
	$(BIN)/python -m docs.generator

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV_FLAGS) $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS),grpc,s3,dev]'
	@# It shares its files with onnxruntime, and pip may have written either last.
	if $(BIN)/python -m pip show --quiet onnxruntime-gpu 2>/dev/null; then \
		$(BIN)/python -m pip install --quiet --constraint constraints.txt --force-reinstall \
			--no-deps onnxruntime-gpu; fi
	touch $@

# Add ARGS=--upgrade to move to newer versions.
pins: $(READY)
	$(BIN)/uv pip compile --quiet pyproject.toml --extra rtx --extra cuda --extra grpc --extra s3 \
		--extra dev --universal --python-version 3.10 --no-header --no-annotate \
		--output-file constraints.txt $(ARGS)
