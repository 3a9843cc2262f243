# Each target installs what it needs into .venv first.
PYTHON ?= python3
# Three workers keep two cores busy, since tests also wait on timers. Raise it on a larger machine.
JOBS ?= 3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest
# A file stays on one worker, for its fixtures. In alphabetical order the slow files come first.
BY_FILE := --dist loadfile --no-loadscope-reorder

# Tests start many interpreters, each of which would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-integration test-clients test-agent test-large test-ray test-reference test-vllm
.PHONY: test-gpu test-kernel test-mtp test-rpc test-setup test-speech lint fields benchmark faults

run: .venv/.run ## Serve. Flags go in ARGS, as in: make run ARGS="--port 8080"
	@exec $(BIN)/shunter serve $(ARGS)

test: .venv/.dev ## All that needs only Python and a compiler. It downloads five small models
	$(BIN)/python -m tests.support.assets
	$(PYTEST) --numprocesses $(JOBS) $(BY_FILE) $(ARGS)

test-integration: .venv/.dev ## With Ollama, llama-server, Valkey, Chromium, curl, git and pip
	$(BIN)/python -m tests.support.peers
	$(PYTEST) --numprocesses 2 $(BY_FILE) \
		-m "integration and not (large or ray or reference or setup or vllm)" $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

fields: .venv/.dev ## Write docs/reference/request-fields.md from the code
	$(BIN)/python -m tests.support.field_table

test-clients: .venv/.dev .venv-clients/.ready .venv-open-webui/.ready ## With other projects' clients. It needs Node.js
	$(PYTEST) -m "clients and not large" tests/clients $(ARGS)

test-agent: .venv/.dev .venv-clients/.ready ## Claude Code on SmolLM3-3B. It needs Node.js
	$(PYTEST) -m "clients and large" tests/clients -rP $(ARGS)

LLAMA_SERVER ?= $(shell command -v llama-server)
GGUF ?= $(shell $(BIN)/python -c "from tests.support.assets import small_gguf; print(small_gguf())")

test-gpu: export SHUNTER_LLAMACPP_INDEX ?= none
test-gpu: .venv/.dev ## On an NVIDIA card, offline: see docs/internals/running-the-tests.md
	$(BIN)/shunter setup --backend cuda
	$(PYTEST) -m gpu tests/gpu $(ARGS)
	$(BIN)/python -m benchmarks.speed --gpu --workloads one eight shared agents \
		--llama-server "$(or $(LLAMA_SERVER),llama-server)" "$(GGUF)"

test-rpc: .venv/.dev ## The same tests and more on a stand-in GPU, with RPC_BACKEND=libggml-rpc.so
	SHUNTER_TEST_RPC_BACKEND="$(RPC_BACKEND)" $(PYTEST) -m "gpu or rpc" tests/gpu $(ARGS)

test-mtp: .venv/.dev ## MTP drafts against LLAMA_SERVER, built from llama-cpp-python's llama.cpp
	SHUNTER_TEST_LLAMA_SERVER="$(abspath $(LLAMA_SERVER))" $(PYTEST) -m mtp tests/engines/llamacpp $(ARGS)

test-kernel: .venv/.dev ## The CPU kernels under sanitizers, on AVX2, and on NEON in qemu
	$(PYTEST) -m kernel $(ARGS)

test-large: .venv/.dev ## On SmolLM3-3B, which is downloaded and converted first
	$(PYTEST) -m "large and not clients" $(ARGS)

test-speech: .venv/.dev ## Word error rates, subtitle times and memory, on whisper-base and Piper
	$(PYTEST) -m speech -rP $(ARGS)

test-ray: .venv/.ray ## On a Ray cluster of two nodes, on loopback
	$(PYTEST) -m ray $(ARGS)

test-reference: .venv/.reference ## Against torch and transformers
	$(PYTEST) -m reference $(ARGS)

test-setup: .venv/.dev ## `shunter setup` after each way to install, with one compile of llama.cpp
	$(BIN)/pip install --quiet pipx uv
	$(PYTEST) -m setup tests/setup -rP $(ARGS)

test-vllm: .venv/.dev ## On vLLM's CPU build, in an environment of its own
	scripts/vllm-cpu-env
	.venv-vllm/bin/python -m pytest -m vllm tests/engines/vllm tests/conformance/test_vllm.py $(ARGS)
	$(PYTEST) -m vllm tests/end_to_end $(ARGS)

benchmark: .venv/.run ## Against llama-server and others: see docs/internals/inference-benchmarks.md
	$(BIN)/pip install --quiet "llama-cpp-python[server]"
	$(BIN)/python -m benchmarks.speed $(ARGS)

faults: .venv/.ray ## Requests under crashes, reloads and disconnects: see docs/internals/fault-injection.md
	$(BIN)/python -m benchmarks.faults $(ARGS)

# pip comes last, so a venv that was left half made, as without Debian's python3-venv, is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Shunter needs Python 3.11 or later. Name one, as in: make run PYTHON=python3.13"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	$(BIN)/shunter setup
	@touch $@

# The tests depend on no outside index: setup keeps a build that works, or else compiles one.
.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev,speech]"
	SHUNTER_LLAMACPP_INDEX=none $(BIN)/shunter setup
	@touch $@

.venv/.ray: .venv/.dev
	$(BIN)/pip install --quiet --editable ".[ray]"
	@touch $@

.venv/.reference: .venv/.dev
	$(BIN)/pip install --quiet torch==2.13.0 transformers sentence-transformers sentencepiece
	@touch $@

.venv-clients/.ready: tests/clients/requirements.txt tests/clients/node/package.json
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/pip install --quiet --requirement $<
	npm install --prefix tests/clients/node --no-package-lock --no-audit --no-fund
	@touch $@

# Unlike pip, uv can leave out some of a package's dependencies.
.venv-open-webui/.ready: tests/clients/open-webui-excludes.txt
	$(PYTHON) -m venv .venv-open-webui
	.venv-open-webui/bin/pip install --quiet uv
	.venv-open-webui/bin/uv pip install --quiet --python .venv-open-webui --excludes $< open-webui
	@touch $@
