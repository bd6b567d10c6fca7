# An edit that replaces a node and strands its pod, and an object that is refused, so that a plan has each kind of line.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: unreadable}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: unreadable}
      requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}]
      taints: [{key: closed, effect: NoExecute}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: refused}
spec:
  weight: 1000
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: main}
      requirements: []
