PYTHON ?= python3
BIN := .venv/bin

.PHONY: install images demo test test-without-data test-install test-package test-consolidation test-kueue test-neighbours test-oldest differential differential-devices faults soak lint format generate catalogue screenshot lock bench bench-devices bench-scale bench-http bench-readings bench-churn bench-replan bench-agent bench-plugin bench-estimate bench-power-limits bench-heat bench-heat-real bench-forecast bench-replay bench-rightsize bench-usage bench-accounting reproduce savings savings-power-off savings-dispatch savings-orders savings-scaling savings-pool savings-services

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps --requirement requirements.lock --editable .
	@touch $@

# For example: make images REGISTRY=registry.example.com/green BUILD='docker buildx build --push'
BUILD ?= docker build
TAG ?= $(shell sed -n 's/^appVersion: //p' manifests/chart/Chart.yaml)
images:
	$(BUILD) --file Dockerfile.scheduler --tag $(REGISTRY:%=%/)green-scheduler:$(TAG) .
	$(BUILD) --file Dockerfile.agent --tag $(REGISTRY:%=%/)green-agent:$(TAG) .

demo: install
	$(BIN)/kubectl-green demo

# GOGC and cached bytecode spare the CPU, as the tests start many control planes and programs.
WORKERS ?= 3
test: export GOGC = 400
test: export PYTHONDONTWRITEBYTECODE =
test: install
	$(BIN)/pytest -n $(WORKERS) --dist loadgroup --no-loadscope-reorder

# What a fresh clone sees: every test that reads a public data set must skip there, and none fail.
test-without-data: install
	CI= GREEN_TEST_DATA=$(CURDIR)/no-such-folder $(BIN)/pytest --data-tests -n $(WORKERS) --dist loadgroup

# Builds both images, and runs the chart under a real kubelet. Needs root.
test-install: export GOGC = 400
test-install: install
	$(BIN)/pytest e2e/install -m slow --verbose --durations=0 --durations-min=5

test-package: install
	$(BIN)/pytest e2e/test_package.py -m slow --verbose

# Each test has a control plane of its own, and mostly waits for machines, so several run side by side.
test-consolidation: export GOGC = 400
test-consolidation: export PYTHONDONTWRITEBYTECODE =
test-consolidation: install
	$(BIN)/pytest e2e/consolidation -m slow -n $(WORKERS) --maxschedchunk 1 --durations=0 --durations-min=20

# With Kueue's CRDs and a stand-in for its controller. GREEN_KUEUE=PATH runs a real one in its place.
test-kueue: export GOGC = 400
test-kueue: export PYTHONDONTWRITEBYTECODE =
test-kueue: install
	$(BIN)/pytest e2e/kueue -m slow --verbose

# Argo CD, Spark and Airflow themselves, downloaded once, and the CRDs of JobSet and Argo Workflows. Needs root.
test-neighbours: export GOGC = 400
test-neighbours: export PYTHONDONTWRITEBYTECODE =
test-neighbours: install
	$(BIN)/pytest e2e/neighbours e2e/test_deferral_owners.py -m slow --verbose --durations=0 --durations-min=5

# The oldest Kubernetes that the chart allows, on the tests that lean most on the API server and its
# controllers. SAMPLE=e2e runs all that `make test` does.
SAMPLE ?= e2e/install/test_admission_policy.py $(patsubst %,e2e/test_%.py,resources doctor gate webhook \
	volumes preemption gangs cron deferral_exemptions scaling_jobs sleep node_writes release)
test-oldest: export GREEN_KUBERNETES_VERSION = 1.30.3
test-oldest: export GOGC = 400
test-oldest: export PYTHONDONTWRITEBYTECODE =
test-oldest: install
	$(BIN)/pytest $(SAMPLE) -n $(WORKERS) --dist loadgroup --no-loadscope-reorder

# Compares with the real kube-scheduler. GOGC spares the control plane's CPU.
SEED ?= 1
CASES ?= 3000
differential: install
	GOGC=400 $(BIN)/python -m e2e.differential --seed $(SEED) --cases $(CASES)

differential-devices: CASES = 2000
differential-devices: install
	GOGC=400 $(BIN)/python -m e2e.differential --devices --seed $(SEED) --cases $(CASES)

# The fault tests, and every slow test that no other target runs. They mostly wait, so two workers share
# them. One takes all of e2e/faults, whose tests have time limits and must not crowd each other.
faults: export GOGC = 400
faults: export PYTHONDONTWRITEBYTECODE =
faults: install
	$(BIN)/pytest --ignore e2e/install --ignore e2e/test_package.py --ignore e2e/consolidation \
		--ignore e2e/kueue --ignore e2e/neighbours --ignore e2e/test_deferral_owners.py \
		-m "slow or faults" -n 2 --dist loadgroup --no-loadscope-reorder --durations=0 --durations-min=5

# Pod churn while the scheduler, the agents and the API server are killed at random.
MINUTES ?= 20
soak: install
	GOGC=400 $(BIN)/python -m e2e.soak --seed $(SEED) --minutes $(MINUTES)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python -m tools.crds --check crds
	$(BIN)/python -m tools.plain_manifests --check
	$(BIN)/python -m tools.reference --check docs/reference

format: install
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

generate: install
	$(BIN)/python -m tools.crds crds
	$(BIN)/python -m tools.plain_manifests
	$(BIN)/python -m tools.reference docs/reference

# Needs the public data sets, as some tests do.
catalogue: install
	$(BIN)/python -m tools.catalogue

screenshot: install
	$(BIN)/python -m tools.screenshot docs/plugin.svg

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group dev pyproject.toml --output-file requirements.lock
	for image in scheduler agent; do \
		uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
			--constraint requirements.lock requirements/$$image.in --output-file requirements/$$image.lock || exit; \
	done

# The images hold compiled bytecode, so the benchmark's scheduler gets it too.
bench: install
	$(BIN)/python -m compileall -q api scheduler
	$(BIN)/python -m benchmarks.scheduler.throughput

bench-devices: install
	$(BIN)/python -m compileall -q api scheduler
	$(BIN)/python -m benchmarks.scheduler.devices

bench-scale: install
	$(BIN)/python -m benchmarks.scheduler.scale

bench-http: install
	$(BIN)/python -m benchmarks.scheduler.http_clients

bench-readings: install
	$(BIN)/python -m benchmarks.scheduler.readings

# GOGC spares the control plane's CPU, which sets the pace.
bench-churn: install
	GOGC=400 $(BIN)/python -m benchmarks.scheduler.churn

bench-replan: install
	$(BIN)/python -m benchmarks.scheduler.replanning

reproduce: install
	$(BIN)/python -m benchmarks.replay.reproduce

savings: install
	$(BIN)/python -m benchmarks.replay.savings

savings-power-off: install
	$(BIN)/python -m benchmarks.replay.savings --parts power-off power-off-elsewhere cask

savings-scaling: install
	$(BIN)/python -m benchmarks.replay.scaling --parts deadline

savings-pool: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.replay.scaling --parts pool budget green

savings-services: install
	$(BIN)/python -m benchmarks.replay.services

savings-dispatch: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.replay.dispatch

savings-orders: install
	$(BIN)/python -m benchmarks.replay.orders

bench-replay: install
	$(BIN)/python -m benchmarks.replay.speed

bench-rightsize: install
	$(BIN)/python -m benchmarks.rightsize

bench-usage: install
	$(BIN)/python -m benchmarks.scheduler.usage

bench-accounting: install
	$(BIN)/python -m benchmarks.scheduler.accounting

bench-agent: install
	$(BIN)/python -m benchmarks.agent

bench-plugin: install
	$(BIN)/python -m benchmarks.plugin

bench-estimate: install
	$(BIN)/python -m benchmarks.estimate

bench-power-limits: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.power_limits

bench-heat: install
	$(BIN)/python -m benchmarks.heat.simulated; pins=$$?; $(BIN)/python -m benchmarks.heat.bounds && exit $$pins

bench-heat-real: install
	$(BIN)/python -m benchmarks.heat.real

bench-forecast: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.forecast
