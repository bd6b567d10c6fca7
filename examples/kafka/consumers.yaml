# Consumers that read from the broker in their own zone, in any account. It needs account.yaml.
apiVersion: apps/v1
kind: Deployment
metadata: {name: consumer, namespace: default}
spec:
  replicas: 3
  selector: {matchLabels: {app: consumer}}
  template:
    metadata:
      labels: {app: consumer}
    spec:
      nodeSelector: {karpenter.sh/nodepool: kafka}
      topologySpreadConstraints:
        - topologyKey: topology.k8s.aws/zone-id
          maxSkew: 1
          minDomains: 3
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: consumer}}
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
        - name: consumer
          image: apache/kafka:4.0.0
          command:
            - sh
            - -c
            - >-
              exec /opt/kafka/bin/kafka-console-consumer.sh --consumer-property client.rack="$(cat /rack/id)"
              --bootstrap-server "$BROKERS" --group example --topic example
          env:
            # From another account, the address at which it reaches the brokers.
            - {name: BROKERS, value: "kafka.default.svc:9092"}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          volumeMounts:
            - {name: rack, mountPath: /rack}
