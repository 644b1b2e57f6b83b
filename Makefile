PYTHON ?= python3
# For an accelerator: make run EXTRAS=dev,cuda (or dev,tpu).
EXTRAS ?= dev
INSTALLED := .venv/.installed-$(EXTRAS)

.PHONY: run test lint

run: $(INSTALLED)
	.venv/bin/python -m simreal_jax.main --config=configs/joint.py $(ARGS)

test: $(INSTALLED)
	OMP_NUM_THREADS=1 .venv/bin/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: $(INSTALLED)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/shellcheck .ci/* launch/* benchmarks/*.sh

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: add PYTHON=python3.11")'
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet $(PIP_FLAGS) --editable '.[$(EXTRAS)]'
	touch $@
