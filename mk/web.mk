WEB_MODULES := tests/web/node_modules/.package-lock.json

.PHONY: lint-web

lint: lint-web

lint-web: $(WEB_MODULES) ## Check the types of the status page's script
	tests/web/node_modules/.bin/tsc -p pilot/internal/admin/web

$(WEB_MODULES): tests/web/package-lock.json
	@$(TOOLS) node
	cd tests/web && npm ci --ignore-scripts
