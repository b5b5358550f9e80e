.PHONY: chart helm-tools

test-tools test-cluster: helm-tools

helm-tools:
	@$(TOOLS) $(if $(filter true,$(CI)),,--optional) helm

chart: ## Package the Helm chart into dist/
	@$(TOOLS) helm
	helm package --destination dist deploy/helm/xdspilot
