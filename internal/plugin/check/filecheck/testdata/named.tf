# A comment on karpenter.sh/v1 is no object.
module "pool" {
  source = "./object"
  api    = "karpenter.sh/v1" # want NotChecked
}
