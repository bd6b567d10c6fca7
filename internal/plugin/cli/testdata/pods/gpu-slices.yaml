# Expected: the two containers ask for 2 GPUs together, and the pool's types have 1. The class's
# user data slices each GPU in four, but Karpenter counts physical GPUs. Declare the sliced count with a NodeOverlay, or
# let one container hold the GPU. A type with several GPUs works, at several times the price.
apiVersion: v1
kind: Namespace
metadata: {name: gpu-slices}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: gpu-slices}
spec:
  role: KarpenterNodeRole-sandbox
  amiSelectorTerms:
  - {alias: bottlerocket@latest}
  subnetSelectorTerms:
  - tags: {karpenter.sh/discovery: sandbox}
  securityGroupSelectorTerms:
  - tags: {karpenter.sh/discovery: sandbox}
  userData: |
    [settings.kubelet-device-plugins.nvidia]
    device-sharing-strategy = "time-slicing"
    [settings.kubelet-device-plugins.nvidia.time-slicing]
    replicas = 4
    rename-by-default = false
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: gpu-slices}
spec:
  template:
    metadata:
      labels: {case: gpu-slices}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: gpu-slices}
      requirements:
      - key: karpenter.sh/capacity-type
        operator: In
        values: [on-demand]
      - key: node.kubernetes.io/instance-type
        operator: In
        values: [g6e.xlarge, g6e.2xlarge]
      taints:
      - {key: case, value: gpu-slices, effect: NoSchedule}
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 30m}
  limits: {cpu: 64}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: vision, namespace: gpu-slices}
spec:
  selector:
    matchLabels: {app: vision}
  template:
    metadata:
      labels: {app: vision}
    spec:
      nodeSelector: {case: gpu-slices}
      tolerations:
      - {key: case, value: gpu-slices, effect: NoSchedule}
      terminationGracePeriodSeconds: 0
      containers:
      - name: detect
        image: pause
        resources:
          requests: {cpu: 500m}
          limits: {nvidia.com/gpu: 1}
      - name: caption
        image: pause
        resources:
          requests: {cpu: 500m}
          limits: {nvidia.com/gpu: 1}
  replicas: 1
