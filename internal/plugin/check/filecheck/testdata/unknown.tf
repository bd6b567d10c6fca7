resource "kubernetes_manifest" "nulls" {
  manifest = {
    apiVersion = "karpenter.k8s.aws/v1"
    kind       = "EC2NodeClass"
    metadata   = { name = "nulls" }
    spec = {
      role                       = var.use_role ? var.role : null
      instanceProfile            = var.use_role ? null : var.profile
      amiSelectorTerms           = [{ alias = var.alias, id = var.image }]
      subnetSelectorTerms        = [merge(var.term, { id = var.subnet })]
      securityGroupSelectorTerms = [{ id = try(each.value.id, null), name = try(each.value.name, null) }]
    }
  }
}

resource "kubernetes_manifest" "mistakes" {
  manifest = {
    apiVersion = "karpenter.k8s.aws/v1"
    kind       = "EC2NodeClass"
    metadata   = { name = "mistakes" }
    spec = { # want Invalid
      role             = "nodes-${var.cluster}"
      instanceProfile  = "nodes"
      amiSelectorTerms = [{ alias = "al2023@latest" }]
      subnetSelectorTerms = [
        { tags = var.tags },
        var.term,
        {}, # want Invalid
      ]
      securityGroupSelectorTerms = [{ tags = local.tags }]
      tags                       = merge(var.tags, { "karpenter.sh/nodepool" = "a" }) # want Invalid
    }
  }
}

resource "kubectl_manifest" "keys" {
  yaml_body = <<-YAML
    apiVersion: karpenter.k8s.aws/v1
    kind: EC2NodeClass
    metadata: {name: keys}
    spec:
      role: nodes
      amiSelectorTerms: [{alias: al2023@latest}]
      subnetSelectorTerms:
      - tags: ${jsonencode(var.tags)}
      securityGroupSelectorTerms:
      - tags:
          ${indent(10, yamlencode(var.tags))}
      tags:
        ${lower(var.a)}: a
        ${lower(var.b)}: b
  YAML
}

locals {
  base     = { apiVersion = "karpenter.sh/v1", kind = "NodePool" }
  merged   = yamlencode(merge(local.base, { metadata = { name = "a" }, spec = { weight = 1000 } })) # want NotChecked
  kindless = merge(local.kind, { apiVersion = "karpenter.sh/v1", spec = {} })                       # want NotChecked
  headless = { apiVersion = local.api, kind = local.kind, spec = { amiSelectorTerms = [] } }        # want NotChecked
}
