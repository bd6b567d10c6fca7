package check_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	jsonpatch "github.com/evanphx/json-patch/v5"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/diagnose/check"
)

var (
	ctx     = instancetypes.WithDefaults(context.Background())
	catalog = instancetypes.Embedded()
)

// readyClass has subnets in us-east-1a (use1-az4), b (use1-az1) and c (use1-az2).
func readyClass() *awsv1.EC2NodeClass {
	class := &awsv1.EC2NodeClass{
		Spec: awsv1.EC2NodeClassSpec{
			AMISelectorTerms:           []awsv1.AMISelectorTerm{{Alias: "al2023@latest"}},
			SubnetSelectorTerms:        []awsv1.SubnetSelectorTerm{{Tags: map[string]string{"discovery": "prod"}}},
			SecurityGroupSelectorTerms: []awsv1.SecurityGroupSelectorTerm{{Name: "nodes"}},
		},
		Status: awsv1.EC2NodeClassStatus{
			Subnets: []awsv1.Subnet{
				{ID: "subnet-0a", Zone: "us-east-1a", ZoneID: "use1-az4"},
				{ID: "subnet-0b", Zone: "us-east-1b", ZoneID: "use1-az1"},
				{ID: "subnet-0c", Zone: "us-east-1c", ZoneID: "use1-az2"},
			},
			SecurityGroups: []awsv1.SecurityGroup{{ID: "sg-0a", Name: "nodes"}},
			AMIs:           []awsv1.AMI{{ID: "ami-0a"}},
		},
	}
	class.Name, class.Generation = "main", 1
	for _, conditionType := range []string{awsv1.ConditionTypeSubnetsReady, awsv1.ConditionTypeSecurityGroupsReady, awsv1.ConditionTypeAMIsReady} {
		class.Status.Conditions = append(class.Status.Conditions, status.Condition{Type: conditionType, Status: "True", ObservedGeneration: 1})
	}
	return class
}

func inCluster() check.Facts {
	class := readyClass()
	return check.Facts{Class: class, InstanceTypes: lo.Must(catalog.Suitable(ctx, class))}
}

func inFile() check.Facts {
	return check.Facts{InstanceTypes: catalog.Anywhere(ctx, nil), Recorded: true}
}

var shortKeys = map[string]string{
	"@zone": corev1.LabelTopologyZone, "@id": awsv1.LabelTopologyZoneID, "@arch": corev1.LabelArchStable, "@os": corev1.LabelOSStable,
	"@type": corev1.LabelInstanceTypeStable, "@capacity": karpv1.CapacityTypeLabelKey, "@family": awsv1.LabelInstanceFamily,
	"@category": awsv1.LabelInstanceCategory, "@cpu": awsv1.LabelInstanceCPU, "@maker": awsv1.LabelInstanceCPUManufacturer,
	"@size": awsv1.LabelInstanceSize, "@gpu": awsv1.LabelInstanceGPUName,
}

// pool reads requirements written as "key Operator value value".
func pool(requirements ...string) *karpv1.NodePool {
	p := &karpv1.NodePool{}
	p.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: "main"}
	for _, requirement := range requirements {
		words := strings.Fields(requirement)
		p.Spec.Template.Spec.Requirements = append(p.Spec.Template.Spec.Requirements, karpv1.NodeSelectorRequirementWithMinValues{
			Key: lo.ValueOr(shortKeys, words[0], words[0]), Operator: corev1.NodeSelectorOperator(words[1]), Values: words[2:],
		})
	}
	return p
}

// finding matches by severity, code and phrases of the message.
func finding(severity check.Severity, code check.Code, phrases ...string) types.GomegaMatcher {
	matchers := []types.GomegaMatcher{HaveField("Severity", severity), HaveField("Code", code)}
	for _, phrase := range phrases {
		matchers = append(matchers, WithTransform(func(f check.Finding) string { return f.Message(500) }, ContainSubstring(phrase)))
	}
	return And(matchers...)
}

func oneError(code check.Code, phrases ...string) types.GomegaMatcher {
	return ConsistOf(finding(check.Error, code, phrases...))
}

func oneNote(code check.Code, phrases ...string) types.GomegaMatcher {
	return ConsistOf(finding(check.Note, code, phrases...))
}

// checkAndMend returns a pool's findings, having seen that each patch clears its finding and brings no new one.
func checkAndMend(t *testing.T, p *karpv1.NodePool, facts check.Facts) []check.Finding {
	t.Helper()
	findings := check.NodePool(ctx, p, facts)
	for _, f := range lo.Filter(findings, func(f check.Finding, _ int) bool { return f.Patch != "" }) {
		var mended karpv1.NodePool
		patched := lo.Must(lo.Must(jsonpatch.DecodePatch([]byte(f.Patch))).Apply(lo.Must(json.Marshal(p))))
		lo.Must0(json.Unmarshal(patched, &mended))
		NewWithT(t).Expect(len(check.NodePool(ctx, &mended, facts))).To(BeNumerically("<", len(findings)), "after %s", f.Patch)
	}
	return findings
}
