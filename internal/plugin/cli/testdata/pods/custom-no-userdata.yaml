# Expected: instances start and never join, because amiFamily is Custom and there is no userData: Karpenter
# writes no bootstrap for that family. Set amiFamily to the image's own (AL2023 here), or write the user data. Waiting
# will not help: each is replaced after 15 minutes.
apiVersion: v1
kind: Namespace
metadata: {name: custom-no-userdata}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: custom-no-userdata}
spec:
  role: KarpenterNodeRole-sandbox
  amiSelectorTerms:
  - {ssmParameter: /aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id}
  subnetSelectorTerms:
  - tags: {karpenter.sh/discovery: sandbox}
  securityGroupSelectorTerms:
  - tags: {karpenter.sh/discovery: sandbox}
  amiFamily: Custom
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: custom-no-userdata}
spec:
  template:
    metadata:
      labels: {case: custom-no-userdata}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: custom-no-userdata}
      requirements:
      - key: karpenter.sh/capacity-type
        operator: In
        values: [on-demand]
      - key: node.kubernetes.io/instance-type
        operator: In
        values: [m5.large]
      taints:
      - {key: case, value: custom-no-userdata, effect: NoSchedule}
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 30m}
  limits: {cpu: 4}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: custom-no-userdata}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      nodeSelector: {case: custom-no-userdata}
      tolerations:
      - {key: case, value: custom-no-userdata, effect: NoSchedule}
      terminationGracePeriodSeconds: 0
      containers:
      - name: main
        image: pause
        resources:
          requests: {cpu: 100m}
  replicas: 1
