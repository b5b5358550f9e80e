SCALE_PROXIES ?= 50000
SCALE_SERVICES ?= 100
SCALE_FRAMING ?= delta

.PHONY: scale
scale: ## Run a large fleet on three replicas and etcd (SCALE_PROXIES, SCALE_SERVICES, SCALE_FRAMING)
	@$(TOOLS) kubernetes
	CI=true SCALE_PROXIES=$(SCALE_PROXIES) SCALE_SERVICES=$(SCALE_SERVICES) SCALE_FRAMING=$(SCALE_FRAMING) \
		go test -v -count=1 -timeout 60m ./tests/scale
