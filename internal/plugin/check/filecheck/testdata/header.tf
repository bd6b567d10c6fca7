locals {
  pool  = { apiVersion = "karpenter.sh/v1", kind = "NodePool" }           # want NotChecked
  class = { apiVersion = "karpenter.k8s.aws/v1", kind = "EC2NodeClass" } # want NotChecked
  whole = merge(local.pool, var.body)
}
