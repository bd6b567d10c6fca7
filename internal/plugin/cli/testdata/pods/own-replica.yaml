# Expected: the controller's second replica refuses Karpenter's nodes by design
# (karpenter.sh/nodepool DoesNotExist), and its anti-affinity keeps it off the only other node. Add a node to the
# managed node group, or run one replica. Removing the node affinity is the risky fix: Karpenter could then remove its
# own node.
apiVersion: v1
kind: Namespace
metadata: {name: own-replica}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: own-replica}
spec:
  role: KarpenterNodeRole-sandbox
  amiSelectorTerms:
  - {alias: al2023@latest}
  subnetSelectorTerms:
  - tags: {karpenter.sh/discovery: sandbox}
  securityGroupSelectorTerms:
  - tags: {karpenter.sh/discovery: sandbox}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: own-replica}
spec:
  template:
    metadata:
      labels: {case: own-replica}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: own-replica}
      requirements:
      - key: karpenter.sh/capacity-type
        operator: In
        values: [on-demand]
      - key: node.kubernetes.io/instance-type
        operator: In
        values: [m5.large]
      taints:
      - {key: case, value: own-replica, effect: NoSchedule}
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 30m}
  limits: {cpu: 4}
---
apiVersion: v1
kind: Node
metadata:
  name: own-replica
  labels: {kubernetes.io/hostname: own-replica, kubernetes.io/os: linux, eks.amazonaws.com/nodegroup: system, topology.kubernetes.io/zone: us-east-1a}
spec:
  taints:
  - {key: case, value: own-replica, effect: NoSchedule}
status:
  capacity: {cpu: '2', memory: 8Gi, pods: '29'}
  allocatable: {cpu: '2', memory: 8Gi, pods: '29'}
  conditions:
  - {type: Ready, status: 'True', reason: KubeletReady}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: karpenter, namespace: own-replica}
spec:
  selector:
    matchLabels: {app: karpenter}
  template:
    metadata:
      labels: {app: karpenter}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
      - {key: case, value: own-replica, effect: NoSchedule}
      terminationGracePeriodSeconds: 0
      containers:
      - name: controller
        image: pause
        resources:
          requests: {cpu: 500m}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: karpenter.sh/nodepool, operator: DoesNotExist}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: karpenter}
            topologyKey: kubernetes.io/hostname
  replicas: 2
