WEB_MODULES := tests/web/node_modules/.package-lock.json

.PHONY: lint-web test-web walk-page

lint: lint-web

# A run of chosen Go packages leaves the browser out.
ifeq ($(PACKAGES),./...)
test: test-web
endif

lint-web: $(WEB_MODULES) ## Check the types of the status page's script
	tests/web/node_modules/.bin/tsc -p pilot/internal/admin/web
	tests/web/node_modules/.bin/tsc -p tests/web

# Outside CI, the test is skipped where Node cannot be had. With -race, the
# build shares the Go tests' compiled dependencies.
test-web: ## Walk the status page in Chromium, with screenshots in bin/screenshots/
	@$(TOOLS) --optional chromium envoy kubernetes node
	@if [ "$(CI)" = true ] || command -v npm >/dev/null; then $(MAKE) --no-print-directory walk-page; fi

walk-page: $(WEB_MODULES)
	go build -race -o bin/race/ ./cmd/...
	env PILOT_BIN=$(CURDIR)/bin/race/pilot PILOT_LOAD_BIN=$(CURDIR)/bin/race/pilot-load \
		node --test --test-concurrency=2 --test-reporter=spec tests/web/*.test.js

$(WEB_MODULES): tests/web/package-lock.json
	@$(TOOLS) node
	cd tests/web && npm ci --ignore-scripts
