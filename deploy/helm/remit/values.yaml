# The chart creates no Secret. It only names those that you make.

image:
  # Where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullSecrets: []

secrets:
  # Keys: database-url, audit-key and bootstrap-token; optionally redis-url and oidc-client-secret.
  core: remit
  # Keys: tls.crt and tls.key, for admin's Service; and ca.crt, the private authorities to trust for
  # admin, PostgreSQL, Redis and upstreams.
  tls: remit-tls
  # Keys: tls.crt and tls.key, for the gateway's Service.
  gatewayTls: remit-gateway-tls
  # Key: token, from `remit sidecar-tokens create`.
  sidecarToken: remit-sidecar
  # One key for each upstream's secret. Only sidecars mount it.
  providers: remit-providers

# Variables for every Remit container, such as OTEL_EXPORTER_OTLP_ENDPOINT. Each part has its own too.
env:
  REMIT_LOG_FORMAT: json

# For every pod.
nodeSelector: {}
tolerations: []
podAnnotations: {}

admin:
  replicas: 2
  env: {}
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 1Gi }
  service:
    type: ClusterIP
    annotations: {}

worker:
  replicas: 2
  env: {}
  resources:
    requests: { cpu: 100m, memory: 128Mi }
    limits: { memory: 1Gi }

# The workers' sidecars, and the gateway's pods.
sidecar:
  env: {}
  resources:
    requests: { cpu: 100m, memory: 64Mi }
    # Request bodies alone may take 256 MiB.
    limits: { memory: 1Gi }
  # Holds the ledger while admin is away. When it is full, calls are refused.
  storage:
    size: 2Gi
    className: ""

# Sidecars that agents share, for teams that close their agents' egress.
gateway:
  enabled: false
  replicas: 2
  env: {}

networkPolicy:
  enabled: true
  # Who may reach each port, as NetworkPolicy peers. An empty list admits nobody, except that
  # the chart's own sidecars always reach admin.
  adminFrom: [{ namespaceSelector: {} }]
  gatewayFrom: [{ namespaceSelector: {} }]
  metricsFrom:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: monitoring }

# For the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
