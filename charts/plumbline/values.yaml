# Everything under this key goes to the official chart, and all of that chart's values work here.
karpenter:
  settings:
    # Required.
    clusterName: ""
  controller:
    image:
      # Required. `make push` prints all three.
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
