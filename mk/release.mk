GOVULNCHECK := golang.org/x/vuln/cmd/govulncheck@v1.10.0

.PHONY: dist govulncheck

dist: ## Build the release archives into dist/ (TARGETS="linux/amd64 ...")
	scripts/dist $(TARGETS)

govulncheck: ## Check the code for known vulnerabilities (needs the internet)
	go run $(GOVULNCHECK) ./...
