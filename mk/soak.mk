SOAK_TIME ?= 10m
SOAK_PROXIES ?= 1000

.PHONY: soak
soak: ## Run edits, traffic and faults against two replicas (SOAK_TIME, SOAK_PROXIES)
	@$(TOOLS) envoy kubernetes
	CI=true SOAK_TIME=$(SOAK_TIME) SOAK_PROXIES=$(SOAK_PROXIES) go test -v -count=1 -timeout 0 -run '^TestSoak$$' ./tests/e2e
