# A pool for image builds. Its nodes have the label, the taint and their AZ ID from their first write.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: imagebuild
spec:
  template:
    metadata:
      labels:
        type: ImageBuilder
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      expireAfter: 19m
      terminationGracePeriod: 20m
      taints:
        - {key: images_build_workload, effect: NoSchedule}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: kubernetes.io/os, operator: In, values: [linux]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["2"]}
        - {key: node.kubernetes.io/instance-type, operator: Exists, minValues: 10}
  limits: {cpu: 1000, memory: 1000Gi}
  disruption: {consolidationPolicy: WhenEmptyOrUnderutilized, consolidateAfter: 20m}
