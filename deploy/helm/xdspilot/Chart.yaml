apiVersion: v2
name: xdspilot
description: An xDS server for Envoy fleets and proxyless gRPC
type: application
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.30.0-0"
keywords: [envoy, xds, grpc, gateway-api]
