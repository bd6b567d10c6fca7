# The fields that a snapshot holds, by kind. A name with no value keeps all that is under it, {} keeps only that the
# field is there, and a list's entry applies to each item. redact.go narrows annotations, containers and messages further,
# and workloads.go adds what stands for the rest of a template.
shared:
  metadata: &metadata
    {name, namespace, uid, generation, creationTimestamp, deletionTimestamp, deletionGracePeriodSeconds, labels, annotations,
     finalizers, ownerReferences}
  withWriters: &withWriters
    <<: *metadata
    managedFields: {manager, operation, subresource, apiVersion, time, fieldsType, fieldsV1}
  workloadMetadata: &workloadMetadata
    <<: *metadata
    managedFields: {manager, operation, subresource}
  conditions: &conditions {type, status, reason, lastTransitionTime, observedGeneration}
  container: &container
    {name, image, env, envFrom: {}, resources, restartPolicy, ports: {containerPort, hostPort, hostIP, protocol}}
  podSpec: &podSpec
    {nodeName, nodeSelector, affinity, tolerations, topologySpreadConstraints, schedulerName, schedulingGates, priority,
     priorityClassName, preemptionPolicy, runtimeClassName, overhead, resources, resourceClaims, hostNetwork, os,
     terminationGracePeriodSeconds, containers: *container, initContainers: *container,
     volumes: {name, hostPath: {path}, persistentVolumeClaim, ephemeral: {volumeClaimTemplate: {spec: {accessModes, resources, storageClassName}}}}}
  template: &template {metadata: {labels, annotations}, spec: *podSpec}
  containerStatus: &containerStatus
    {name, restartCount, resources, allocatedResources, state: {waiting: {reason}},
     lastState: {terminated: {exitCode, startedAt, finishedAt}}}
  workloadStatus: &workloadStatus
    {observedGeneration, replicas, updatedReplicas, availableReplicas, conditions: *conditions}

kinds:
  NodePool: {metadata: *withWriters, spec, status}
  EC2NodeClass: {metadata: *withWriters, spec, status}
  NodeClaim: {metadata: *metadata, spec, status}
  NodeOverlay: {metadata: *withWriters, spec, status}
  CapacityBuffer: {metadata: *metadata, status: {replicas}}
  Node:
    metadata: *withWriters
    spec: {providerID, taints, unschedulable}
    status: {capacity, allocatable, conditions: {<<: *conditions, message}}
  Pod:
    metadata: *metadata
    spec: *podSpec
    status:
      {phase, nominatedNodeName, startTime, conditions: {<<: *conditions, message},
       containerStatuses: *containerStatus, initContainerStatuses: *containerStatus}
  Deployment: {metadata: *workloadMetadata, spec: {replicas, paused, minReadySeconds, strategy, selector, template: *template}, status: *workloadStatus}
  StatefulSet:
    metadata: *workloadMetadata
    spec:
      {replicas, ordinals, minReadySeconds, updateStrategy, podManagementPolicy, serviceName, selector, template: *template,
       volumeClaimTemplates: {metadata: {name, labels, annotations}, spec: {accessModes, resources, storageClassName, volumeName}}}
    status: {<<: *workloadStatus, updateRevision}
  ReplicaSet:
    metadata: *workloadMetadata
    spec: {replicas, selector, template: *template}
    status: {replicas, conditions: {<<: *conditions, message}}
  ReplicationController: {metadata: *workloadMetadata, spec: {replicas, selector, template: *template}}
  DaemonSet:
    metadata: *workloadMetadata
    spec: {updateStrategy, selector, template: *template}
    status: {observedGeneration, currentNumberScheduled, desiredNumberScheduled}
  Job:
    metadata: *workloadMetadata
    spec: {parallelism, completions, completionMode, suspend, selector, template: *template}
    status: {active, succeeded, conditions: *conditions}
  CronJob:
    metadata: *workloadMetadata
    spec: {suspend, jobTemplate: {spec: {parallelism, completions, suspend, template: *template}}}
  HorizontalPodAutoscaler: {metadata: {name, namespace}, spec: {scaleTargetRef: {kind, name}, minReplicas, maxReplicas}}
  PriorityClass: {metadata: {name}, value, globalDefault, preemptionPolicy}
  RuntimeClass: {metadata: {name}, overhead, scheduling}
  PodDisruptionBudget:
    metadata: *metadata
    spec: {minAvailable, maxUnavailable, selector, unhealthyPodEvictionPolicy}
    status: {observedGeneration, disruptionsAllowed, currentHealthy, desiredHealthy, expectedPods}
  PersistentVolumeClaim: {metadata: *metadata, spec: {accessModes, resources, storageClassName, volumeName}, status: {phase}}
  PersistentVolume:
    metadata: *metadata
    spec: {accessModes, nodeAffinity, storageClassName, csi: {driver}, awsElasticBlockStore: {}, local: {}, hostPath: {}}
    status: {phase}
  StorageClass: {metadata: *metadata, provisioner, volumeBindingMode, allowedTopologies}
  CSINode: {metadata: *metadata, spec: {drivers: {name, topologyKeys, allocatable}}}
  VolumeAttachment:
    metadata: *metadata
    spec: {attacher, nodeName, source: {persistentVolumeName}}
    status: {attached, detachError}
  Namespace: {metadata: {name, labels}}
  LimitRange: {metadata: {name, namespace}, spec}
  Service: {metadata: {name, namespace}, spec: {selector}}
  Lease: {metadata: {name, namespace}, spec: {holderIdentity, leaseDurationSeconds, renewTime}}
  Event:
    {metadata: {name, namespace, annotations}, involvedObject: {kind, namespace, name, uid}, type, reason, message,
     source: {component, host}, lastTimestamp}
