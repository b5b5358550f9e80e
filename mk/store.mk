.PHONY: test-outage

test-outage: ## Stop a fleet's store for a minute under traffic, on etcd and on a real API server
	@$(TOOLS) envoy kubernetes
	CI=true go test -v -count=1 -run '/the_store_is_stopped' ./tests/fleet -outage 1m
