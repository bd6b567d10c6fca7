extraObjects:
- apiVersion: karpenter.k8s.aws/v1
  kind: EC2NodeClass
  metadata: {name: main}
  spec:
    role: nodes
    amiSelectorTerms: [{alias: al2023@latest}]
    subnetSelectorTerms: [{id: subnet-0a}]
    securityGroupSelectorTerms: [{id: sg-0a}]
    userData: |
      echo hello
    S3CR3T: a # want UnknownField
- |
  apiVersion: karpenter.sh/v1
  kind: NodePool
  metadata: {name: text}
  spec:
    weight: 101 # want Invalid
    template: {spec: {requirements: [], nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: main}}}
target: {apiVersion: karpenter.sh/v1, kind: NodePool, name: reference}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
spec:
  source:
    kustomize:
      patches:
      - patch: |
          apiVersion: karpenter.sh/v1 # want NotChecked
          kind: NodePool
          spec: {weight: 1}
    helm:
      values: |
        resources:
        - apiVersion: karpenter.sh/v1beta1 # want RetiredAPI
          kind: NodePool
          spec: {}
---
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
spec:
  resources:
  - base: {apiVersion: karpenter.sh/v1, kind: NodePool, spec: {}} # want NotChecked
---
nodePools:
  default: # want NotChecked
    requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]
