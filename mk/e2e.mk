HITLESS_EDITS ?= 200

.PHONY: hitless interop

hitless: ## Make 200 edits under traffic, here and on go-control-plane, and count failed requests
	@$(TOOLS) envoy
	HITLESS_EDITS=$(HITLESS_EDITS) go test ./tests/e2e -count 1 -v -parallel 1 -timeout 60m -run '^TestHitless(Edits|GRPC)'

interop: ## Put gRPC for Go, Python, Java and Node through their paces, and print a table (needs a JDK and Maven)
	@$(TOOLS) grpcio node envoy kubernetes
	npm --prefix tests/interop ci --ignore-scripts
	npm --prefix tests/interop run check
	mvn -q -f tests/interop/pom.xml org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies \
		-DoutputDirectory=$(CURDIR)/.tools/grpc-java
	javac -d bin/interop -cp '.tools/grpc-java/*' tests/interop/Driver.java examples/grpc/java/XdsTlsFromFiles.java
	cd tests/interop && INTEROP=1 go test -count 1 -parallel 2 -timeout 30m
