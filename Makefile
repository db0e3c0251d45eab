PYTHON ?= python3
# The public run files, which the benchmarks and `make bundle` read.
DATA ?= ../shared/data

BIN := .venv/bin
LINKS := $(addprefix forewarn/,schemas serving history streams training)
BASE := .venv/.base
QUICK := .venv/.quick
READY := .venv/.installed
NODE := sdk/typescript/node_modules/.package-lock.json
AXE := tests/console/node_modules/.package-lock.json

.PHONY: $(shell sed -nE 's/^([a-z][a-z -]*):.*/\1/p' Makefile)

install: $(READY)

# The demo does not wait for torch.
$(BASE): pyproject.toml sdk/pyproject.toml constraints.txt | $(LINKS)
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Forewarn needs Python 3.11 or later: run make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable . --editable sdk
	@touch $@

$(QUICK): $(BASE)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[test]'
	@touch $@

$(READY): $(BASE)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,train]'
	@touch $@

%/node_modules/.package-lock.json: %/package-lock.json
	npm --prefix $* ci --ignore-scripts --no-audit --no-fund

$(LINKS):
	@ln -sfn ../$(@F) $@

demo: $(BASE)
	@$(BIN)/forewarn demo

demo-triton: triton
	@$(BIN)/python -m infra.triton.demo

triton: $(READY)
	@$(BIN)/python -m infra.triton.local

# Where Python writes no bytecode, each of the tests' many processes would compile the source anew.
test: MARKS = not models and not faults and not agents and not browser
test-browser: MARKS = browser
test-browser: $(AXE)
test-faults: MARKS = faults
test-models: MARKS = models
test-agents: MARKS = agents
test test-browser test-faults test-models test-agents: $(READY)
	@$(BIN)/python -m compileall -q forewarn $(notdir $(LINKS)) sdk infra
	$(BIN)/pytest --numprocesses 4 --dist loadgroup --no-loadscope-reorder -m "$(MARKS)"

# The pure core. It needs no torch, Java or browser.
CORE := --ignore tests/schemas/test_limits.py tests/schemas tests/serving/checks \
	tests/serving/dangerous tests/training/pilot/test_paired.py \
	$(patsubst %,tests/serving/test_%.py,audit bundle cookbook fast order policy_rules rules) \
	$(patsubst %,tests/logs/test_%.py,agents_logs lookalikes) \
	$(patsubst %,tests/streams/test_%.py,checkpoints guards partition state_machine) \
	tests/otlp/test_ordering.py tests/training/test_evaluation.py tests/training/test_review.py
test-quick: $(QUICK)
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(CORE)

# The lower end of each range in pyproject.toml. `make release-check` tries the upper.
OLDEST := .cache/oldest
test-oldest: $(READY)
	$(BIN)/python -m venv --clear --without-pip $(OLDEST)
	$(BIN)/python -m infra.release.oldest > $(OLDEST)/constraints.txt
	$(BIN)/python -m pip --python $(OLDEST)/bin/python install --quiet --no-compile \
		--constraint $(OLDEST)/constraints.txt --editable '.[grpc,mcp,plots,test]' --editable sdk
	$(OLDEST)/bin/pytest --numprocesses 3 --dist worksteal $(CORE) tests/access/test_reading.py \
		tests/otlp/test_answers.py tests/otlp/test_telemetry.py tests/pipeline/test_manual.py tests/streams/webhooks/test_formats.py \
		--deselect tests/schemas/test_contract.py::test_the_committed_schemas_are_current

# History on the oldest ClickHouse that it supports, a long-term release.
test-lts: $(READY)
	test -d .cache/clickhouse-lts || $(BIN)/python -m pip install --quiet --no-deps --target .cache/clickhouse-lts chdb-core==26.3.0
	PYTHONPATH=$(CURDIR)/.cache/clickhouse-lts $(BIN)/pytest --numprocesses 3 --dist loadgroup \
		tests/history tests/access/test_reading.py tests/console/test_lists.py tests/console/test_pages.py \
		tests/console/test_counts.py

lint: $(READY) $(NODE)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	npm --prefix sdk/typescript run --silent lint

format: $(READY) $(NODE)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	npm --prefix sdk/typescript run --silent format

chaos: $(READY)
	$(BIN)/python -m benchmarks.chaos

chaos-short: $(READY)
	$(BIN)/python -m benchmarks.chaos --short

fuzz: $(READY)
	$(BIN)/python -m pip install --quiet --editable '.[fuzz]'
	$(BIN)/python -m benchmarks.fuzz

wheels: $(READY)
	$(BIN)/python -m infra.release.wheels dist

release-check: $(READY)
	$(BIN)/python -m infra.release.check

kafka: $(BASE)
	@$(BIN)/python -m infra.kafka.local

bench: bench-path bench-recovery bench-worker bench-gateway bench-masking bench-tracing bench-gate bench-embedded bench-flood bench-console bench-reports bench-sdk bench-agents bench-logs bench-judge

bench-path: $(READY)
	$(BIN)/python -m benchmarks.path $(DATA)/stepshield.jsonl

bench-recovery: $(READY)
	$(BIN)/python -m benchmarks.recovery $(DATA)/stepshield.jsonl

soak: $(READY)
	$(BIN)/python -m benchmarks.soak $(DATA)/stepshield.jsonl

bench-worker: $(READY)
	$(BIN)/python -m benchmarks.worker $(DATA)/stepshield.jsonl

bench-gateway: $(READY)
	$(BIN)/python -m benchmarks.gateway $(DATA)/stepshield.jsonl

bench-masking: $(READY)
	$(BIN)/python -m benchmarks.masking $(DATA)

bench-tracing: $(READY)
	$(BIN)/python -m benchmarks.tracing $(DATA)/stepshield.jsonl

bench-sdk: $(READY)
	$(BIN)/python -m benchmarks.sdk $(DATA)/stepshield.jsonl

bench-agents: $(READY)
	$(BIN)/python -m benchmarks.agents

bench-logs: $(READY)
	$(BIN)/python -m benchmarks.logs $(DATA)/logs

bench-gate: $(READY)
	$(BIN)/python -m benchmarks.gate $(DATA)/stepshield.jsonl

bench-embedded: $(READY)
	$(BIN)/python -m benchmarks.embedded $(DATA)/stepshield.jsonl

bench-flood: $(READY)
	$(BIN)/python -m benchmarks.flood $(DATA)/stepshield.jsonl

bench-console: $(READY)
	$(BIN)/python -m benchmarks.console

bench-reports: $(READY)
	$(BIN)/python -m benchmarks.versions
	$(BIN)/python -m benchmarks.reports

bench-judge: triton
	$(BIN)/python -m benchmarks.judge $(DATA)/*.jsonl

replay-check: $(READY)
	$(BIN)/python -m benchmarks.replay $(DATA)/*.jsonl

quality: $(READY)
	$(BIN)/python -m benchmarks.quality $(DATA)

promise-check: $(READY)
	$(BIN)/python -m benchmarks.promise $(DATA)

bench-training: $(READY)
	$(BIN)/python -m benchmarks.training $(DATA)/stepshield.jsonl

loop-check: $(READY)
	$(BIN)/python -m benchmarks.loop $(DATA)

quality-checks: $(READY)
	$(BIN)/python -m benchmarks.checks $(DATA)

quality-flow: $(READY)
	$(BIN)/python -m benchmarks.flow $(DATA)

quality-lm: $(READY)
	$(BIN)/python -m benchmarks.lm $(DATA) .cache/lm
	$(BIN)/python -m benchmarks.cascade .cache/lm/booking
	$(BIN)/python -m benchmarks.cascade .cache/lm/stepshield

bundle: $(READY)
	$(BIN)/python -m forewarn.training.default_bundle $(DATA) serving/default_bundle

schemas: $(READY)
	$(BIN)/python -m forewarn.schemas.json_schema schemas/json

reference: $(READY)
	$(BIN)/python -m infra.reference

surface: $(READY)
	$(BIN)/python -m tests.release.surface

# make fixtures NAME=0.2.0
fixtures: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt onnx
	$(BIN)/python -m tests.release.stored $(NAME)

# The result holds for every platform and Python that the project supports.
lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --extra train --no-header \
		--no-annotate pyproject.toml --output-file constraints.txt
