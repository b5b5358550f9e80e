# Replicas share one history and one rollout. Each has a volume of its own.
replicas: 2

# Build the Dockerfile, push the image, and name it here.
image:
  repository: xdspilot
  tag: "" # the chart's appVersion if empty
  pullPolicy: ""
imagePullSecrets: [] # such as [{name: pull}]

# The certificate that proxies and the API server check. It is in the Secret xdspilot-tls.
tls:
  # generated:    the chart makes one at the first install, and keeps it through upgrades.
  # cert-manager: cert-manager issues and renews it.
  # existing:     you make the Secret, and give its CA below.
  source: generated
  # With existing: the CA's certificate, as PEM.
  ca: ""
  # With cert-manager: an issuer that writes ca.crt, such as {kind: ClusterIssuer, name: internal}.
  # If empty, the chart makes a CA of its own.
  issuerRef: {}
  # With cert-manager: further names of the server, for proxies outside the cluster.
  dnsNames: []

# Verified identities, such as system:serviceaccount:edge:*. The * is a glob.
allow:
  proxies: [] # besides the service accounts of the release's namespace
  read: []
  change: []

# Whose EnvoyConfigs and certificates count, besides those of the release's namespace. Whoever may
# write an EnvoyConfig in one of them can route the traffic of any proxy.
configNamespaces: [] # ["*"] is all
# Labels, such as {xdspilot.dev/config: "true"}. A namespace counts for as long as it has them all.
configNamespaceLabels: {}
# The namespaces whose Services are read. Empty is all.
serviceNamespaces: []

# Serve the Gateway API. Install its CRDs first, and turn it on in one release of a cluster only.
gateway:
  enabled: false
  className: xdspilot # empty makes no GatewayClass

rollout:
  waves: [] # such as [1, 10%, 100%]; empty sends each revision to everyone at once
  pause: "" # how long each wave is watched, such as 2m
  lowTraffic: "" # continue or wait
  checks: [] # as for --rollout-check

# Make kubectl apply of an invalid EnvoyConfig fail. While no replica answers, everything is admitted.
webhook:
  enabled: false
  timeoutSeconds: 5

# Add EnvoyConfigs to the built-in roles of Kubernetes.
userRoles:
  view: true # may read them, with any private key that is written inline
  admin: true # may write them

# The ServiceMonitor and the alerts need the Prometheus Operator. The labels are those by which
# your Prometheus or Grafana finds such objects.
monitoring:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# The EnvoyConfig CRD. Turn it off in all releases of a cluster but one. Uninstalling keeps it.
crd:
  install: true

# Kubernetes does not let these change after the install.
storage:
  size: 1Gi
  className: "" # the cluster's default if empty

extraArgs: [] # further flags of pilot serve, such as [--prefer-local]
resources:
  requests: {cpu: 100m, memory: 256Mi}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
