FUZZ_TIME ?= 1m

.PHONY: fuzz-config bench-load

fuzz-config: ## Fuzz the config reader (FUZZ_TIME)
	go test -run '^$$' -fuzz FuzzRead -fuzztime $(FUZZ_TIME) -fuzzminimizetime 10x ./pilot/internal/config

bench-load: ## Measure how the cost of loading grows with the config
	go test -run '^$$' -bench Load -benchtime 3x ./pilot/internal/config
