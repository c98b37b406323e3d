PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-all lint docs site compat unchanged faults soak gpu bench bench-steadiness bench-cores bench-scaling bench-backends bench-growth bench-sizes bench-agents results suite

demo: .venv/base
	$(BIN)/outrider train MiniGrid-KeyCorridorS3R3-v0 --stop-at-success 0.95

test: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

test-all: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python docs/generate_settings.py
	$(BIN)/python benchmarks/document.py
	$(BIN)/python benchmarks/tables.py

# The pages keep the repository's layout, so that a link works there and on the site.
site: $(INSTALLED)
	rm -rf build/pages && mkdir -p build/pages
	tar cf - *.md LICENSE docs examples | tar xf - -C build/pages
	$(BIN)/mkdocs build --strict

compat: $(INSTALLED)
	PYTHONPATH=$(CURDIR)/src:$(CURDIR)/tests $(BIN)/python -m compat $(ARGS)

unchanged: $(INSTALLED)
	PYTHONPATH=$(CURDIR)/src:$(CURDIR)/tests $(BIN)/python -m compat.unchanged $(ARGS)

faults: $(INSTALLED)
	$(BIN)/python tests/injecting.py

soak: $(INSTALLED)
	$(BIN)/python tests/killing.py 100

gpu: .venv-gpu/installed
	CUDA_VISIBLE_DEVICES=$${CUDA_VISIBLE_DEVICES:-0} .venv-gpu/bin/python -m pytest -q -k cuda \
		tests/devices/test_cuda.py tests/fast/test_fast_paths.py
	.venv-gpu/bin/python benchmarks/gpu.py $(ARGS)

bench: .venv/popgym .venv-peers/installed
	$(if $(ARGS),,$(BIN)/python benchmarks/batched.py --peers .venv-peers/bin/python)
	$(BIN)/python benchmarks/speed.py --peers .venv-peers/bin/python $(ARGS)
	$(BIN)/python benchmarks/tables.py

bench-steadiness bench-cores bench-scaling bench-backends bench-growth bench-sizes bench-agents: bench-%: $(INSTALLED)
	$(BIN)/python benchmarks/$*.py $(ARGS)
	$(BIN)/python benchmarks/tables.py

ROWS ?= keycorridor-s3r3
results: .venv/popgym
	$(BIN)/python benchmarks/learning.py $(ROWS)
	$(BIN)/python benchmarks/document.py

# MinAtar's own requirements are only for its window.
suite: $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps minatar==1.0.15
	$(BIN)/python benchmarks/suite.py $(ARGS)
	$(BIN)/python benchmarks/tables.py

.venv/base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e .
	touch $@

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@ .venv/base

.venv/popgym: $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps popgym==1.0.7
	touch $@

# It sees the torch that is already installed, which is the one that suits the GPU.
.venv-gpu/installed: pyproject.toml
	$(PYTHON) -m venv --system-site-packages .venv-gpu
	.venv-gpu/bin/pip install --quiet -e ".[minigrid,pettingzoo]" hypothesis pytest rsl-rl-lib
	touch $@

# RLtools and PufferLib also need a C++ compiler and OpenBLAS: on Debian, g++ and libopenblas-dev.
.venv-peers/installed: benchmarks/requirements.txt constraints.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet -c constraints.txt -r benchmarks/requirements.txt
	.venv-peers/bin/python benchmarks/install_pufferlib.py
	touch $@
