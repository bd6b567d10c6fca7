resource "kubernetes_manifest" "converted" {
  manifest = {
    apiVersion = "karpenter.sh/v1"
    "kind"     = "NodePool"
    metadata   = { name = "web" }
    spec = {
      weight = "10"
      limits = { cpu = 100, (var.resource) = 1 }
      template = merge(var.labelled ? { metadata = {} } : {}, {
        spec = {
          nodeClassRef = merge(local.ref, { name = "main" })
          requirements = concat(var.more, [
            { key = "karpenter.k8s.aws/instance-generation", operator = "Gt", values = [2] },
            { key = "topology.k8s.aws/zone-id", operator = "In", values = ["us-east-1a"] }, # want ZoneValue
          ])
        }
      })
    }
  }
}

resource "kubectl_manifest" "encoded" {
  for_each = { for name in var.names : name => yamlencode({
    apiVersion = "karpenter.k8s.aws/v1"
    kind       = "EC2NodeClass"
    metadata   = { name = name }
    spec = {
      role                       = var.role
      instanceProfile            = null
      amiSelectorTerms           = [{ alias = "bottlerocket@${var.release}" }]
      subnetSelectorTerms        = [for id in var.subnets : { id = id }]
      securityGroupSelectorTerms = [{ tags = var.tags }]
      blockDeviceMappings        = [var.disk, { deviceName = var.device, ebs = var.ebs }]
      detailedMonitoring         = "true" # want Invalid
      metadataOptions            = { httpPutResponseHopLimit = 1e999 } # want Invalid
      userData                   = "/etc/eks/bootstrap.sh S3CR3T" # want UserDataFormat
    }
  }) }
}

locals {
  owner = { apiVersion = "karpenter.sh/v1", kind = "NodePool", name = "web" }
}

resource "helm_release" "pools" {
  values = [yamlencode({
    pools = { web = { nodeClassRef = { name = "main" } } } # want NotChecked
  })]
}
