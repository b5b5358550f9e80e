# `make help` lists the targets. Programs that are missing are installed into .tools/.

TOOLS := scripts/install-tools
export PATH := $(CURDIR)/.tools/bin:$(PATH)

PACKAGES ?= ./...
TEST_FLAGS ?=
BENCH_FLAGS ?=

# Tests that start Envoy, Kubernetes or a browser need a few cores to themselves,
# so one test package runs for every four cores. Compiling still uses them all.
TEST_JOBS ?= $(shell echo $$(( ($$(getconf _NPROCESSORS_ONLN) + 3) / 4 )))

.DEFAULT_GOAL := build
.PHONY: build run test test-tools lint fmt bench clean help

build: ## Build pilot and pilot-load into bin/
	go build -o bin/ ./cmd/...

run: ## Serve examples/quickstart to a real Envoy
	go build -o bin/ ./cmd/pilot
	@$(TOOLS) envoy
	@scripts/run-quickstart

# A program built with -race would otherwise idle for a second as it exits.
export GORACE ?= atexit_sleep_ms=0

# The tests run in three groups:
# - Those that use synctest get one core each. The race detector can crash when two
#   threads fire timers of one bubble at the same moment (golang/go#78156).
# - In those that drive real programs, only pilot has the race detector. In the test's own
#   clients and backends, it would take so much CPU that their requests time out.
# - The rest need nothing special.
USE_SYNCTEST = $(shell go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' $(PACKAGES) | awk '/testing\/synctest/ {print $$1}')
DRIVE_PROGRAMS = $(shell go list $(PACKAGES) | grep -E '/tests/(canary|e2e|fleet|interop|kube|routing|scale|vm)$$')
THE_REST = $(filter-out $(USE_SYNCTEST) $(DRIVE_PROGRAMS),$(shell go list $(PACKAGES)))
go-test = $(if $(1),PILOT_BIN=$(CURDIR)/bin/race/pilot go test -vet=off -timeout 20m $(2) $(TEST_FLAGS) $(1))

test: test-tools ## Run the tests with the race detector (PACKAGES, TEST_FLAGS)
	go build -race -o bin/race/ ./cmd/pilot
	go list -race -test -export -deps $(PACKAGES) >/dev/null
	@$(call go-test,$(USE_SYNCTEST),-race -cpu 1)
	@$(call go-test,$(THE_REST),-race -p $(TEST_JOBS))
	@$(if $(DRIVE_PROGRAMS),go list -test -export -deps $(DRIVE_PROGRAMS) >/dev/null)
	@$(call go-test,$(DRIVE_PROGRAMS),-p $(TEST_JOBS))
ifeq ($(PACKAGES),./...)
	go test -vet=off -run '^TestADamagedDatabase' $(TEST_FLAGS) ./pilot/internal/state
endif

# Outside CI, a test whose program cannot be had is skipped, and says why.
test-tools:
	@$(TOOLS) $(if $(filter true,$(CI)),,--optional) envoy kubernetes chromium promtool iproute2 consul coredns grpcio node

# The linter caches findings by content but stores them with absolute paths, so a
# cache shared with another checkout replays them against files that may be gone.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache

# With -race, the linter shares the tests' compiled dependencies.
lint: ## Run the linters
	@$(TOOLS) golangci-lint
	GOFLAGS="$$(go env GOFLAGS) -race" golangci-lint run $(PACKAGES)

fmt: ## Format the Go source
	@$(TOOLS) golangci-lint
	golangci-lint fmt

bench: ## Compare with go-control-plane and check the targets (BENCH_FLAGS=-h)
	go build -o bin/ ./cmd/pilot ./tests/bench
	bin/bench --pilot bin/pilot $(BENCH_FLAGS)

clean: ## Remove what was built, and keep .tools/
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

include $(wildcard mk/*.mk)
