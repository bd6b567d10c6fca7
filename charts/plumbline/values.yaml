# Everything under this key goes to the official chart, and all of that chart's values work here.
karpenter:
  settings:
    # Required.
    clusterName: ""
  controller:
    image:
      # A published chart has all three. In a checkout they are required, and `make push` prints them.
      repository: ""
      tag: ""
      digest: ""
  plumbline:
    # With all five false, the controller behaves as the official one.
    featureGates:
      zoneIDAtBoot: true
      zoneIDTopology: true
      templateSync: true
      explain: true
      fastPath: true
      # It follows explain, unless it is set.
      # disruptionReports: true
      # It follows fastPath, unless it is set.
      # consolidationFastPath: true
      # These two act only on pools that opt in. Unless they are set, they are on if any other gate is.
      # packing: true
      # rollouts: true
    # The most zonal launch templates that may exist at once. With null, the controller's default.
    launchTemplateBudget: null

# A PrometheusRule. It needs the Prometheus Operator's CRDs, and karpenter.serviceMonitor.enabled or another scrape.
alerts:
  enabled: false
  # Labels for the PrometheusRule, by which your Prometheus selects it.
  labels: {}
  podsStuck: {enabled: true, for: 15m, severity: warning}
  nodesDiverged: {enabled: true, for: 15m, severity: warning}
  configurationProblem: {enabled: true, for: 15m, severity: warning}
  nodesWithoutZoneID: {enabled: true, for: 0m, severity: info}
  launchLoop: {enabled: true, for: 1m, severity: critical}
  driftBlocked: {enabled: true, for: 24h, severity: warning}
  drainStuck: {enabled: true, for: 1h, severity: warning}
  rolloutHalted: {enabled: true, for: 5m, severity: warning}

# A ConfigMap with the Grafana dashboard, for the sidecar that Grafana's chart runs.
dashboard:
  enabled: false
  # Where the sidecar looks. With "", the release's namespace.
  namespace: ""
  # The labels by which the sidecar selects it.
  labels:
    grafana_dashboard: "1"
  annotations: {}
