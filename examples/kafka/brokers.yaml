# Three brokers, one in each zone, whose rack is the AZ ID. It needs account.yaml.
# The listeners are plain text and inside the cluster: add your own for other accounts.
apiVersion: v1
kind: Service
metadata: {name: kafka, namespace: default}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: kafka}
  ports:
    - {name: clients, port: 9092}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: kafka, namespace: default}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: kafka}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: kafka, namespace: default}
spec:
  serviceName: kafka
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: kafka}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
  template:
    metadata:
      labels: {app: kafka}
    spec:
      nodeSelector: {karpenter.sh/nodepool: kafka}
      topologySpreadConstraints:
        - topologyKey: topology.k8s.aws/zone-id
          maxSkew: 1
          minDomains: 3
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: kafka}}
      securityContext: {fsGroup: 1000}
      # The image would take a Service's KAFKA_ variables for settings.
      enableServiceLinks: false
      serviceAccountName: kafka-rack
      volumes:
        - {name: rack, emptyDir: {}}
      initContainers:
        # Kubernetes gives a pod its node's zone name at most, so this asks for the ID. It fails if there is none.
        - name: rack
          image: alpine/kubectl:1.34.1
          command:
            - sh
            - -c
            - >-
              kubectl get node "$NODE" --allow-missing-template-keys=false
              -o jsonpath='{.metadata.labels.topology\.k8s\.aws/zone-id}' >/rack/id
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          volumeMounts:
            - {name: rack, mountPath: /rack}
      containers:
        - name: kafka
          image: apache/kafka:4.0.0
          command: [sh, -c, 'KAFKA_BROKER_RACK=$(cat /rack/id) exec /etc/kafka/docker/run']
          env:
            # Without this, consumers read from the leader whatever their rack.
            - {name: KAFKA_REPLICA_SELECTOR_CLASS, value: org.apache.kafka.common.replica.RackAwareReplicaSelector}
            - {name: KAFKA_DEFAULT_REPLICATION_FACTOR, value: "3"}
            - {name: KAFKA_NODE_ID, valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}}
            - {name: KAFKA_PROCESS_ROLES, value: "broker,controller"}
            - {name: KAFKA_LISTENERS, value: "PLAINTEXT://:9092,CONTROLLER://:9093"}
            - {name: KAFKA_ADVERTISED_LISTENERS, value: "PLAINTEXT://kafka-$(KAFKA_NODE_ID).kafka.default.svc:9092"}
            - {name: KAFKA_CONTROLLER_LISTENER_NAMES, value: CONTROLLER}
            - {name: KAFKA_CONTROLLER_QUORUM_VOTERS, value: "0@kafka-0.kafka:9093,1@kafka-1.kafka:9093,2@kafka-2.kafka:9093"}
            - {name: KAFKA_LOG_DIRS, value: /data/kafka}
          resources:
            requests: {cpu: "1", memory: 4Gi}
          volumeMounts:
            - {name: rack, mountPath: /rack}
            - {name: data, mountPath: /data}
