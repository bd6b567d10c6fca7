# Expected: 117Gi fits on a real r6i.4xlarge (128 GiB), but until it has seen one Karpenter takes
# 7.5% off the memory (VM_MEMORY_OVERHEAD_PERCENT) and reckons on about 115.5Gi. Lower that setting, or the request; a
# larger type costs double. The answer must say where the missing 12 GiB went.
apiVersion: v1
kind: Namespace
metadata: {name: vm-overhead}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: vm-overhead}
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
metadata: {name: vm-overhead}
spec:
  template:
    metadata:
      labels: {case: vm-overhead}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: vm-overhead}
      requirements:
      - key: karpenter.sh/capacity-type
        operator: In
        values: [on-demand]
      - key: node.kubernetes.io/instance-type
        operator: In
        values: [r6i.4xlarge]
      taints:
      - {key: case, value: vm-overhead, effect: NoSchedule}
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 30m}
  limits: {cpu: 64}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cache, namespace: vm-overhead}
spec:
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      nodeSelector: {case: vm-overhead}
      tolerations:
      - {key: case, value: vm-overhead, effect: NoSchedule}
      terminationGracePeriodSeconds: 0
      containers:
      - name: main
        image: pause
        resources:
          requests: {cpu: '4', memory: 117Gi}
  replicas: 1
