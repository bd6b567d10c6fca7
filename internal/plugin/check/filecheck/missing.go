package filecheck

import (
	"fmt"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// examples says what to write for each required field, by the end of its path.
var examples = map[string]string{
	"metadata.name":                   "Add a name, such as name: default.",
	"spec.template":                   "Add template, with nodeClassRef and requirements under its spec.",
	"template.spec":                   "Add spec, with nodeClassRef and requirements.",
	"spec.nodeClassRef":               "Add nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: NAME}, with your class's name.",
	"nodeClassRef.group":              "Add group: karpenter.k8s.aws.",
	"nodeClassRef.kind":               "Add kind: EC2NodeClass.",
	"nodeClassRef.name":               "Add name, with that of your EC2NodeClass.",
	"spec.requirements":               "Add requirements, such as [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}].",
	"requirements.key":                "Add a label's key, such as key: kubernetes.io/arch.",
	"requirements.operator":           "Add operator: In, or NotIn, Exists, DoesNotExist, Gt or Lt.",
	"taints.key":                      "Add the key that pods will tolerate, such as key: dedicated.",
	"taints.effect":                   "Add effect: NoSchedule, or PreferNoSchedule or NoExecute.",
	"startupTaints.key":               "Add the key that your agent removes, such as key: node.cilium.io/agent-not-ready.",
	"startupTaints.effect":            "Add effect: NoSchedule, or PreferNoSchedule or NoExecute.",
	"disruption.consolidateAfter":     "Add consolidateAfter: 0s, or a longer wait such as 5m, or Never.",
	"budgets.nodes":                   `Add a count or a share, such as nodes: "10%".`,
	"spec.subnetSelectorTerms":        "Add subnetSelectorTerms: [{tags: {karpenter.sh/discovery: CLUSTER}}], with your subnets' tag, or a term for each id.",
	"spec.securityGroupSelectorTerms": "Add securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: CLUSTER}}], with your groups' tag, or a term for each id.",
}

// fixForMissing says what to write for a required field, or returns "".
func (o *object) fixForMissing(err *field.Error) string {
	if err.Type != field.ErrorTypeRequired {
		return ""
	}
	if err.Field == "spec.amiSelectorTerms" {
		switch family := o.root.Field("spec", "amiFamily").Text(); family {
		case awsv1.AMIFamilyCustom:
			return "Add amiSelectorTerms: [{id: ami-ID}], with your image's ID."
		case awsv1.AMIFamilyAL2:
			return "Add amiSelectorTerms: [{alias: al2@latest}]. On Kubernetes 1.33 and later, move to AL2023 and al2023@latest."
		case awsv1.AMIFamilyBottlerocket, awsv1.AMIFamilyWindows2019, awsv1.AMIFamilyWindows2022, awsv1.AMIFamilyWindows2025:
			return fmt.Sprintf("Add amiSelectorTerms: [{alias: %s@latest}].", strings.ToLower(family))
		}
		return "Add amiSelectorTerms: [{alias: al2023@latest}]."
	}
	steps := strings.Split(listIndex.ReplaceAllString(err.Field, ""), ".")
	return examples[strings.Join(steps[max(len(steps)-2, 0):], ".")]
}
