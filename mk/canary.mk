.PHONY: canary canary-simulation bench-reports

test-tools: prometheus-tool

.PHONY: prometheus-tool
prometheus-tool:
	@$(TOOLS) $(if $(filter true,$(CI)),,--optional) prometheus

canary: ## Make bad and good edits under traffic on ten Envoys and ten gRPC clients
	@$(TOOLS) envoy kubernetes
	CI=true CANARY_FULL=1 go test ./tests/canary -count 1 -v -parallel 1 -timeout 60m

canary-simulation: ## Count false and missed halts in 1,000 simulated rollouts of each kind
	SIMULATED_ROLLOUTS=1000 go test ./pilot/internal/rollout/traffic -count 1 -v -timeout 30m -run '^TestSimulated'

bench-reports: ## Measure what traffic reports cost Envoy, and a server with 10,000 proxies
	@$(TOOLS) envoy
	CI=true go test ./tests/canary -run '^$$' -bench Reports -benchtime 1x -v -timeout 30m
