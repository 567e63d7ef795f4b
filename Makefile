PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test matrix soak lint release-check bench stubs

demo: $(VENV)/.core
	$(BIN)/python examples/erc20.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

matrix: $(VENV)/.test
	STATE_STORE_VARIANTS=all $(BIN)/python -m pytest -n 2 --dist worksteal tests/backends \
		-k "test[" $(ARGS)

soak: $(VENV)/.test
	STATE_STORE_SOAK=1 $(BIN)/python -m pytest tests/soak --capture=no --timeout=3600 $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs a wheel and the last commit, each into an empty environment, and runs the demo there.
release-check:
	set -e; clone=$$PWD; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; cd "$$scratch"; \
	$(PYTHON) -m pip wheel --quiet --no-deps "$$clone"; \
	for source in *.whl "git+file://$$clone"; do \
		$(PYTHON) -m venv --clear empty; \
		empty/bin/pip install --quiet "$$source"; \
		empty/bin/python "$$clone/examples/erc20.py"; \
		empty/bin/state-store --help >/dev/null; \
	done

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.compare $(ARGS)

stubs: $(VENV)/.test
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. --grpc_python_out=. \
		state_store_server/proto/blockdb.proto

# Each stamp stands for an install, so a target sets up only what it needs, and only once.
$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: $(VENV)/.core
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@
