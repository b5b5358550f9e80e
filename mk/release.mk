GOVULNCHECK := golang.org/x/vuln/cmd/govulncheck@v1.10.0

.PHONY: check-install dist govulncheck surface

dist: ## Build the release archives into dist/ (TARGETS="linux/amd64 ...")
	scripts/dist $(TARGETS)

check-install: ## Try `go install` on the last commit, and use the result outside the checkout
	scripts/check-install

govulncheck: ## Check the code for known vulnerabilities (needs the internet)
	go run $(GOVULNCHECK) ./...

surface: ## Rewrite the records of public names, and the command reference
	UPDATE_SURFACE=1 go test -count=1 -run '^TestSurface' ./tests/surface ./pilot/cli ./pilot/internal/admin/metrics
