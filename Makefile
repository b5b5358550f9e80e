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

test: test-tools ## Run the tests with the race detector (PACKAGES, TEST_FLAGS)
	go build -race -o bin/race/ ./cmd/pilot
	go list -race -test -export -deps $(PACKAGES) >/dev/null
	PILOT_BIN=$(CURDIR)/bin/race/pilot go test -race -vet=off -p $(TEST_JOBS) -timeout 20m $(TEST_FLAGS) $(PACKAGES)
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
