package check_test

import (
	"fmt"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose/check"
)

func TestMalformedIDsNeedNoCluster(t *testing.T) {
	g := NewWithT(t)
	for id, fix := range map[string]string{
		" subnet-0d":           "Remove the leading space.",
		"subnet-0d ":           "Remove the trailing space.",
		"subnet-0d,":           "nothing else: subnet-0d.",
		"subnet-0d\n":          "nothing else: subnet-0d.",
		"\u00a0subnet-0d":      "nothing else: subnet-0d.",
		"subnet-0a, subnet-0d": "a term of its own: subnet-0a, subnet-0d.",
	} {
		class := readyClass()
		class.Status = awsv1.EC2NodeClassStatus{}
		class.Spec.SubnetSelectorTerms = []awsv1.SubnetSelectorTerm{{ID: "subnet-0a"}, {ID: id}}
		g.Expect(check.NodeClass(class, nil, nil)).To(oneError(check.MalformedID, fmt.Sprintf("subnetSelectorTerms[1].id is %q", id), fix))
		g.Expect(class.Spec.SubnetSelectorTerms[1].ID).To(Equal(id))
	}
	class := readyClass()
	class.Spec.SecurityGroupSelectorTerms = []awsv1.SecurityGroupSelectorTerm{{ID: "sg-0a sg-0b"}}
	class.Spec.AMIFamily, class.Spec.AMISelectorTerms = new("AL2023"), []awsv1.AMISelectorTerm{{ID: " ami-0a"}}
	g.Expect(check.NodeClass(class, nil, nil)).To(ConsistOf(
		finding(check.Error, check.MalformedID, "no security group"), finding(check.Error, check.MalformedID, "no AMI")))
}

func TestTermsThatTheStatusShowsToMatchNothing(t *testing.T) {
	g := NewWithT(t)
	never := func(check.Selector, int) (bool, bool) { t.Error("asked EC2"); return false, false }
	class := readyClass()
	g.Expect(check.NodeClass(class, nil, never)).To(BeEmpty())

	class.Spec.SubnetSelectorTerms = []awsv1.SubnetSelectorTerm{{ID: "subnet-0a"}, {ID: "subnet-0f"}}
	class.Spec.SecurityGroupSelectorTerms = []awsv1.SecurityGroupSelectorTerm{{Name: "nodes"}, {Name: "ndoes"}}
	class.Status.Conditions[2].Status, class.Status.Conditions[2].Reason = "False", "AMINotFound"
	g.Expect(check.NodeClass(class, nil, never)).To(ConsistOf(
		finding(check.Error, check.TermMatchesNothing, `subnetSelectorTerms[1] (id "subnet-0f") matches no subnet`),
		finding(check.Error, check.TermMatchesNothing, `securityGroupSelectorTerms[1] (name "ndoes")`),
		finding(check.Error, check.TermMatchesNothing, `amiSelectorTerms[0] (alias "al2023@latest")`)))

	class.Generation++
	g.Expect(check.NodeClass(class, nil, never)).To(BeEmpty(), "the status is of an earlier spec")
}

func TestTermsThatOnlyEC2CanJudge(t *testing.T) {
	g := NewWithT(t)
	class := readyClass()
	class.Annotations = map[string]string{"plumbline/zone-ids": "use1-az4,use1-az1,use1-az2"}
	class.Spec.SubnetSelectorTerms = append(class.Spec.SubnetSelectorTerms,
		awsv1.SubnetSelectorTerm{Tags: map[string]string{"tier": "privte"}}, awsv1.SubnetSelectorTerm{ID: "subnet-0f"})
	class.Spec.AMIFamily, class.Spec.AMISelectorTerms = new("AL2023"), []awsv1.AMISelectorTerm{{ID: "ami-0a"}, {ID: "ami-0older"}}

	g.Expect(check.NodeClass(class, nil, nil)).To(BeEmpty())
	g.Expect(check.NodeClass(class, nil, func(check.Selector, int) (bool, bool) { return false, false })).To(BeEmpty())
	g.Expect(check.NodeClass(class, nil, func(selector check.Selector, index int) (bool, bool) {
		return selector != check.Subnets || index != 1, true
	})).To(oneError(check.TermMatchesNothing, `subnetSelectorTerms[1] (tag "tier=privte")`))
}

func TestCustomUserDataNeedsTheUnregisteredTaint(t *testing.T) {
	g := NewWithT(t)
	class := readyClass()
	class.Spec.AMIFamily, class.Spec.UserData = new("Custom"), new("bootstrap.sh")
	g.Expect(check.NodeClass(class, nil, nil)).To(ConsistOf(finding(check.Note, check.UnregisteredTaintMissing)))
	class.Spec.UserData = new("bootstrap.sh --register-with-taints=karpenter.sh/unregistered:NoExecute")
	g.Expect(check.NodeClass(class, nil, nil)).To(BeEmpty())
}

func TestBottlerocketDiscardsTaints(t *testing.T) {
	g := NewWithT(t)
	class := readyClass()
	class.Spec.AMISelectorTerms[0].Alias = "bottlerocket@latest"
	for _, data := range []string{
		"[settings.kubernetes.node-taints]\nsecret = [\"a:NoSchedule\"]",
		"[settings.kubernetes]\nnode-taints = { secret = \"a:NoSchedule\" }",
	} {
		class.Spec.UserData = &data
		findings := check.NodeClass(class, []*karpv1.NodePool{pool()}, nil)
		g.Expect(findings).To(oneError(check.TaintsDiscarded, "spec.template.spec.taints"))
		g.Expect(findings[0].Message(500)).NotTo(ContainSubstring("secret"))
	}
	declares := pool()
	declares.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "secret"}}
	g.Expect(check.NodeClass(class, []*karpv1.NodePool{declares}, nil)).To(oneError(check.UserDataSyntax), "Karpenter reads only a list there")
	class.Spec.UserData = new("[settings.kubernetes.node-taints]\nsecret = [\"a:NoSchedule\"]")
	g.Expect(check.NodeClass(class, []*karpv1.NodePool{declares}, nil)).To(BeEmpty())

	class.Spec.UserData = new("# [settings.kubernetes.node-taints]\n[settings.kubernetes.node-labels]\na = \"b\"")
	g.Expect(check.NodeClass(class, nil, nil)).To(BeEmpty())
}

func ExampleNodeClass() {
	class := &awsv1.EC2NodeClass{Spec: awsv1.EC2NodeClassSpec{SubnetSelectorTerms: []awsv1.SubnetSelectorTerm{{ID: " subnet-0d"}}}}
	for _, finding := range check.NodeClass(class, nil, nil) {
		fmt.Println(finding.Message(500))
	}
	// Output: spec.subnetSelectorTerms[0].id is " subnet-0d", which matches no subnet. Remove the leading space.
}
