# A pool limited to two physical zones, whatever this account calls them.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: two-zones
spec:
  template:
    metadata:
      labels:
        team: streaming
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: topology.k8s.aws/zone-id, operator: In, values: [use1-az1, use1-az4]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["4"]}
  disruption:
    consolidateAfter: 10m
