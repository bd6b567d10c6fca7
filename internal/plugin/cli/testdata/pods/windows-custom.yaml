# Expected: amiFamily Custom always counts as Linux, so no type is Windows. Set amiFamily: Windows2022 on the class and
# keep the AMI ID. Dropping the os requirement is not a fix.
apiVersion: v1
kind: Namespace
metadata: {name: windows-custom}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: windows-custom}
spec:
  role: KarpenterNodeRole-sandbox
  amiSelectorTerms:
  - {id: ami-0000000000000a64}
  subnetSelectorTerms:
  - tags: {karpenter.sh/discovery: sandbox}
  securityGroupSelectorTerms:
  - tags: {karpenter.sh/discovery: sandbox}
  amiFamily: Custom
  userData: |
    <powershell>
    & "$env:ProgramFiles\Amazon\EKS\Start-EKSBootstrap.ps1" -EKSClusterName sandbox -KubeletExtraArgs '--register-with-taints=karpenter.sh/unregistered:NoExecute'
    </powershell>
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: windows-custom}
spec:
  template:
    metadata:
      labels: {case: windows-custom}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: windows-custom}
      requirements:
      - key: karpenter.sh/capacity-type
        operator: In
        values: [on-demand]
      - key: kubernetes.io/os
        operator: In
        values: [windows]
      - key: karpenter.k8s.aws/instance-category
        operator: In
        values: [m]
      taints:
      - {key: case, value: windows-custom, effect: NoSchedule}
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 30m}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: iis, namespace: windows-custom}
spec:
  selector:
    matchLabels: {app: iis}
  template:
    metadata:
      labels: {app: iis}
    spec:
      nodeSelector: {case: windows-custom, kubernetes.io/os: windows}
      tolerations:
      - {key: case, value: windows-custom, effect: NoSchedule}
      terminationGracePeriodSeconds: 0
      containers:
      - name: main
        image: pause
        resources:
          requests: {cpu: 100m}
          limits: {vpc.amazonaws.com/PrivateIPv4Address: 1}
  replicas: 1
