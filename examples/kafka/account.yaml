# For the brokers' cluster and for each cluster of consumers. See "Kafka racks" in docs/zone-ids.md.
# On EKS, replace "sandbox" with your cluster's name.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: kafka
  annotations:
    # The same in every account, whatever each calls these zones.
    plumbline/zone-ids: use1-az1,use1-az4,use1-az5
spec:
  role: KarpenterNodeRole-sandbox
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: sandbox}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: sandbox}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: kafka
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: kafka}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["5"]}
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: 10m
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kafka-rack, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kafka-rack}
rules:
  - {verbs: [get], apiGroups: [""], resources: [nodes]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kafka-rack}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kafka-rack}
subjects:
  - {kind: ServiceAccount, name: kafka-rack, namespace: default}
