.PHONY: bench-kube

bench-kube: ## Measure 5,000 Services and 50,000 Pods on a real API server
	@$(TOOLS) kubernetes
	go test -run '^$$' -bench Scale -benchtime 1x -timeout 30m ./tests/kube
