# The rules of the PrometheusRule, by their key under "alerts" in values.yaml. Helm does not template this file.
podsStuck:
  alert: PlumblinePodsStuck
  expr: plumbline_pods_stuck > 0
  annotations:
    summary: '{{ $value }} pods get no node: {{ $labels.cause }}'
    description: 'NodePool: {{ $labels.nodepool }}. For the cause and the fix, run: kubectl plumbline why -A'
nodesDiverged:
  alert: PlumblineNodesDiverged
  expr: plumbline_nodes_diverged > 0
  annotations:
    summary: '{{ $value }} nodes of NodePool {{ $labels.nodepool }} lack a label or taint that it declares'
    description: 'For the nodes and the keys, run: kubectl plumbline check'
configurationProblem:
  alert: PlumblineConfigurationProblem
  expr: plumbline_configuration_problems{severity="error"} > 0
  annotations:
    summary: '{{ $labels.kind }} {{ $labels.name }} has a problem: {{ $labels.code }}'
    description: 'For the field and the fix, run: kubectl describe {{ $labels.kind }} {{ $labels.name }}'
nodesWithoutZoneID:
  alert: PlumblineNodesBornWithoutZoneID
  # increase() misses the first node of a series that was not there before.
  expr: |
    increase(plumbline_nodes_joined_total{zone_id_at_boot="false"}[30m]) > 0
    or
    (plumbline_nodes_joined_total{zone_id_at_boot="false"} > 0 unless plumbline_nodes_joined_total offset 30m)
  annotations:
    summary: 'Nodes joined without their AZ ID in the last 30 minutes: {{ $labels.reason }}'
    description: 'They got the label at registration, so a pod that started sooner may have missed it.'
driftBlocked:
  alert: PlumblineDriftBlocked
  expr: sum by (nodepool) (plumbline_nodes_blocked{state="Drifted", cause!~"None|BudgetInUse"}) > 0
  annotations:
    summary: '{{ $value }} drifted nodes of NodePool {{ $labels.nodepool }} are not being replaced'
    description: 'For what holds them up, run: kubectl plumbline why nodepool/{{ $labels.nodepool }}'
drainStuck:
  alert: PlumblineDrainStuck
  # In a rollout some pod is always shutting down, and some instance terminating.
  expr: sum by (nodepool) (plumbline_nodes_blocked{state="Deleting", cause!~"PodLeaving|Instance"}) > 0
  annotations:
    summary: '{{ $value }} nodes of NodePool {{ $labels.nodepool }} are stuck deleting'
    description: 'For the pods and volumes, run: kubectl plumbline why nodepool/{{ $labels.nodepool }}'
launchLoop:
  alert: PlumblineLaunchLoop
  expr: plumbline_launch_loop_nodes > 0
  annotations:
    summary: 'NodePool {{ $labels.nodepool }} keeps launching nodes that a pod cannot use; {{ $value }} stand idle'
    description: 'Do not raise its limits. For the cause and the fix, run: kubectl plumbline why -A'
rolloutHalted:
  alert: PlumblineRolloutHalted
  expr: max by (nodepool) (plumbline_rollout_halted) == 1
  annotations:
    summary: 'The rollout of NodePool {{ $labels.nodepool }} has halted'
    description: 'Its new nodes do not start, or pods that it moved are not Ready. Run: kubectl plumbline why nodepool/{{ $labels.nodepool }}'
