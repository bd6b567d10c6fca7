# The class that the other examples use. On EKS, replace "sandbox" with your cluster's name.
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: default
spec:
  role: KarpenterNodeRole-sandbox
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: sandbox}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: sandbox}
