# Expected: amazon-eks-node-1.31-v... is an AL2 image, but amiFamily is AL2023, so instances get user data they cannot
# read and never join. Use amazon-eks-node-al2023-... or amiFamily: AL2.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: al2-image}
spec:
  role: KarpenterNodeRole-sandbox
  amiSelectorTerms:
  - {name: amazon-eks-node-1.31-v20250123}
  subnetSelectorTerms:
  - tags: {karpenter.sh/discovery: sandbox}
  securityGroupSelectorTerms:
  - tags: {karpenter.sh/discovery: sandbox}
  amiFamily: AL2023
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: al2-image}
spec:
  template:
    metadata:
      labels: {case: al2-image}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: al2-image}
      requirements:
      - key: karpenter.sh/capacity-type
        operator: In
        values: [on-demand]
      - key: node.kubernetes.io/instance-type
        operator: In
        values: [m5.large]
      taints:
      - {key: case, value: al2-image, effect: NoSchedule}
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 30m}
