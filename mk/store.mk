.PHONY: test-fleet test-outage

test-fleet: ## Run every scenario of three replicas on each of etcd, Consul and a real API server
	@$(TOOLS) envoy kubernetes consul
	CI=true go test -count=1 -timeout 30m ./tests/fleet -everywhere

test-outage: ## Stop a fleet's store for a minute under traffic, on each of those
	@$(TOOLS) envoy kubernetes consul
	CI=true go test -v -count=1 -run '/the_store_is_stopped' ./tests/fleet -outage 1m
