.PHONY: run-vm bench-consul

run-vm: ## Run examples/vm: Consul, two replicas and two Envoys on this machine
	go build -o bin/ ./cmd/pilot
	@$(TOOLS) envoy consul
	@examples/vm/run

bench-consul: ## Measure one change in Consul, with 100 and with 1,000 services in use
	@$(TOOLS) consul
	go test -run '^$$' -bench OneChange -benchtime 20x -timeout 20m ./tests/vm
