package whynode_test

import (
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/holds"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
	. "github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

func TestSpotAndArm64AreChoicesAndNoWaste(t *testing.T) {
	g, p := NewWithT(t), newPuzzle("c6a.large")
	p.market(t)
	p.Deployment("web", p.nodes(1, "c6a.large"), nil, "cpu=1500m")
	g.Expect(search(t, p.Fleet, "node/n0").Nodes[0]).To(And(HaveField("Summary", HavePrefix("It stays, and no change that was tried makes it cheaper. They request 78% of its CPU")), HaveField("Waste", HaveValue(BeZero())),
		HaveField("Fixes", ConsistOf(HaveField("Choice", holds.Spot), HaveField("Choice", holds.Arm64)))))
}

func TestAFailedReplacementIsBlamedOnlyOnItsOwnNode(t *testing.T) {
	g, p := NewWithT(t), newPuzzle("c6a.large", "c6a.xlarge", "c6a.2xlarge")
	nodes := p.nodes(2, "c6a.2xlarge")
	p.Deployment("web", nodes, apart("web"), "cpu=1")
	p.refuse(nodes[0], 8*time.Minute)
	p.refuse(nodes[0], 4*time.Minute)
	g.Expect(search(t, p.Fleet, "node/n0").Nodes[0].Reasons).To(ContainElement(reason(nodecause.ReplacementFails, "", "2 launches to replace it", "failed. EC2 answered InsufficientInstanceCapacity.")))
	g.Expect(ask(t, p.Fleet, someFamilies(), "nodes").Nodes).To(ContainElement(And(HaveField("Name", "n1"), HaveField("Verdict", whynode.Replace))))
}

func TestAClassThatCannotBootIsBlamedFromTheFirstMinute(t *testing.T) {
	p := newPuzzle("c6a.large")
	p.EditClass(func(spec *awsv1.EC2NodeClassSpec) { spec.AMIFamily = new(awsv1.AMIFamilyCustom) })
	m := p.nodes(1, "c6a.large")[0]
	p.Objects, m.Claim.CreationTimestamp = lo.Without(p.Objects, client.Object(m.Node)), metav1.Now()
	m.Claim.StatusConditions().SetUnknown(karpv1.ConditionTypeRegistered)
	NewWithT(t).Expect(search(t, p.Fleet, "nodeclaim/n0-claim").Nodes[0]).To(And(HaveField("Stuck", true), HaveField("Reasons", ContainElement(reason(nodecause.Registration, "spec.amiFamily"))),
		HaveField("Fixes", ConsistOf(HaveField("Unrehearsed", Not(BeEmpty()))))))
}

func TestWhatThereWasNoTimeForIsSaid(t *testing.T) {
	g, p := NewWithT(t), newPuzzle("c6a.2xlarge")
	p.Deployment("web", p.nodes(1, "c6a.2xlarge"), nil, "cpu=1")
	report := answer(t, p.Fleet, someFamilies(), whynode.Question{Kind: whynode.Node, Name: "n0", Limit: time.Nanosecond})
	g.Expect(report.Unsearched).To(ConsistOf("n0"))
	g.Expect(report.Nodes[0]).To(And(HaveField("Summary", "It stays."), HaveField("Waste", BeNil()), HaveField("Fixes", BeEmpty())))
}

func TestSavingsAreRehearsedAndInOrder(t *testing.T) {
	g, p := NewWithT(t), newPuzzle("m6a.2xlarge")
	p.Deployment("db", p.nodes(2, "m6a.2xlarge"), apart("db"), "cpu=1", "memory=6Gi")
	// One large node holds pods that two smaller ones would for less.
	wide := p.poolOf("wide", "c6a.8xlarge", "c6a.4xlarge", "c6a.large")
	wide.Spec.Template.Spec.Taints = templatetest.Taints("wide:NoSchedule")
	large := []Machine{p.Node(wide, "large", "c6a.8xlarge", Zones[0])}
	for name, cpu := range map[string]string{"big": "cpu=15", "small": "cpu=1500m"} {
		p.Deployment(name, large, func(t *corev1.PodTemplateSpec) {
			t.Spec.NodeSelector, t.Spec.Tolerations = map[string]string{karpv1.NodePoolLabelKey: "wide"}, []corev1.Toleration{{Key: "wide", Operator: corev1.TolerationOpExists}}
		}, cpu)
	}
	ctx, picture := take(t, p.Fleet, someFamilies())
	report, err := holds.Savings(ctx, picture, holds.SavingsQuestion{Limit: 10 * time.Minute})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(report.Unsearched).To(BeEmpty())
	saving := func(words string, hourly float64, nodes ...string) any {
		return And(HaveField("Fix.Text", ContainSubstring(words)), HaveField("Hourly", BeNumerically("~", hourly, 0.001)), HaveField("Nodes", nodes))
	}
	plain := lo.Filter(report.Savings, func(s holds.Saving, _ int) bool { return s.Choice == "" })
	g.Expect(plain).To(HaveExactElements(saving("consolidateAfter to 10m in NodePool theirs", 0.768, "idle-claim"),
		saving("fewer than 32 vCPUs", 1.224-0.612-0.0765, "large-claim"), saving("Allow m6a.large", 2*(0.3456-0.0864), "n0-claim", "n1-claim")))
	g.Expect(report.Savings).To(ContainElement(HaveField("Choice", holds.Arm64)))
}
