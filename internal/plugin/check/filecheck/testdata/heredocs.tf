resource "kubectl_manifest" "pool" {
  yaml_body = <<-YAML
    apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata:
      name: ${each.value["name"]}
    spec:
      weight: ${var.big ? 10 : 1}
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: ${local.class}}
          requirements:
          - key: node.kubernetes.io/instance-type
            operator: In
            minValues: 3
            values: [${join(", ", [
              for t in var.types : "\"${t}\""
            ])}]
          expiresAfter: 1h # want UnknownField
  YAML
}

resource "kubectl_manifest" "class" {
  yaml_body = <<YAML
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: "${local.class}"}
spec:
  role: ${module.karpenter.role}
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{id: " subnet-0a"}] # want MalformedID
  securityGroupSelectorTerms: ${jsonencode(var.groups)}
  userData: |
    #!/bin/bash
    echo $${HOME} ${lookup(var.keys, "S3CR3T")}
  S3CR3T: a # want UnknownField
YAML
}

resource "null_resource" "script" {
  provisioner "local-exec" {
    command = <<-EOT
      cat <<EOF | kubectl apply -f -
      apiVersion: karpenter.sh/v1 # want NotChecked
      kind: NodePool
      EOF
    EOT
  }
}

variable "example" {
  description = "apiVersion: karpenter.sh/v1\nkind: NodePool"
}

resource "kubectl_manifest" "quoted" {
  yaml_body = "apiVersion: karpenter.sh/v1beta1\nkind: NodePool\n" # want RetiredAPI
}

resource "kubectl_manifest" "broken" {
  yaml_body = <<-YAML
    apiVersion: karpenter.sh/v1
    kind: NodePool
    spec: a: b # want Syntax
  YAML
}
