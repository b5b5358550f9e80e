SCHEDULES ?= 10000

.PHONY: simulate
simulate: ## Check the fleet's invariants over seeded schedules of faults and commands (SCHEDULES)
	go test -count=1 -timeout 0 -run '^TestSimulation$$' ./pilot/internal/fleet -schedules $(SCHEDULES)

.PHONY: bench-store
bench-store: ## Count the writes to the store with 1,000 and 10,000 proxies, and with endpoint churn
	go test -v -count=1 -timeout 0 -run '^TestWritesToTheStore' ./pilot/internal/fleet -proxies 1002
