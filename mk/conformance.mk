# tests/conformance is a Go module of its own, so ./... does not reach it.
CONFORMANCE_REPORT ?= bin/conformance/report.yaml
TESTS ?=

.PHONY: conformance conformance-core bench-gateway test-cluster lint-cluster cluster-tools

test-tools: cluster-tools
lint: lint-cluster

# A run of chosen Go packages leaves the cluster out.
ifeq ($(PACKAGES),./...)
test: conformance-core
endif

cluster-tools:
	@$(TOOLS) $(if $(filter true,$(CI)),,--optional) envoy kubernetes kube-proxy coredns iproute2 nftables

comma := ,

conformance: cluster-tools ## Run the Gateway API's conformance suite and write its report; needs root (TESTS=Name,Name)
	go build -o bin/ ./cmd/pilot
	rm -rf bin/conformance && mkdir bin/conformance
	CI=true PILOT_BIN=$(CURDIR)/bin/pilot go -C tests/conformance test -count 1 -v -timeout 60m -artifacts -outputdir $(CURDIR)/bin/conformance \
		-run '^TestConformance$$$(if $(TESTS),/^($(subst $(comma),|,$(TESTS)))$$)' . \
		$(if $(TESTS),,-report-output $(abspath $(CONFORMANCE_REPORT)) -version "$$(git describe --tags --always --dirty)")

bench-gateway: cluster-tools ## Measure a route edit with 500 and 5,000 HTTPRoutes; needs root
	go build -o bin/ ./cmd/pilot
	CI=true PILOT_BIN=$(CURDIR)/bin/pilot go -C tests/conformance test -v -run '^$$' -bench Routes -benchtime 1x -timeout 60m .

test-cluster: cluster-tools ## Run the shipped manifests and Gateways under traffic on a simulated node; needs root
	go build -o bin/ ./cmd/pilot
	CI=true PILOT_BIN=$(CURDIR)/bin/pilot go -C tests/conformance test -count 1 -v -timeout 30m -skip '^TestConformance$$'

# With -race, these share the compiled dependencies of the other tests.
conformance-core: cluster-tools ## Run the suite's core tests of HTTP; skipped without root (TEST_FLAGS)
	go build -race -o bin/race/ ./cmd/pilot
	GOFLAGS="$$(go env GOFLAGS) -race" PILOT_BIN=$(CURDIR)/bin/race/pilot go -C tests/conformance test -short -timeout 20m -run '^TestConformance$$' $(TEST_FLAGS)

lint-cluster:
	@$(TOOLS) golangci-lint
	cd tests/conformance && GOFLAGS="$$(go env GOFLAGS) -race" golangci-lint run ./...
