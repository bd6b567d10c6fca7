package whynode_test

import (
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
	. "github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// These tests are of fixes that go further than they need to, or that do nothing.

func plainFixes(a whynode.Answer) []whynode.Fix {
	return lo.Filter(a.Fixes, func(fix whynode.Fix, _ int) bool { return fix.Choice == "" })
}

func TestAPackedPoolNeedsNoCapToSplitANode(t *testing.T) {
	for name, c := range map[string]struct {
		hold  func(*karpv1.Disruption)
		cause nodecause.Cause
	}{
		"WhenEmpty":       {func(d *karpv1.Disruption) { d.ConsolidationPolicy = karpv1.ConsolidationPolicyWhenEmpty }, nodecause.Policy},
		"Balanced":        {func(d *karpv1.Disruption) { d.ConsolidationPolicy = karpv1.ConsolidationPolicyBalanced }, nodecause.Policy},
		"a closed budget": {func(d *karpv1.Disruption) { d.Budgets = []karpv1.Budget{{Nodes: "0"}} }, nodecause.BudgetClosed},
	} {
		t.Run(name, func(t *testing.T) {
			g, p := NewWithT(t), newPuzzle("c6a.large", "c6a.xlarge", "c6a.2xlarge", "c6a.4xlarge")
			for _, object := range p.Objects {
				if controller, is := object.(*appsv1.Deployment); is {
					controller.Spec.Template.Spec.Containers[0].Image = "example.com/plumbline/controller:1.15.3"
				}
			}
			p.pool.Annotations[apis.PackingAnnotation] = apis.Cheapest
			c.hold(&p.pool.Spec.Disruption)
			m := p.nodes(1, "c6a.4xlarge")[0]
			p.Deployment("web", lo.Times(9, func(int) Machine { return m }), nil, "cpu=1")
			a := search(t, p.Fleet, "node/n0").Nodes[0]
			g.Expect(nodecause.Sentences(a.Reasons)).NotTo(ContainSubstring("never replaces"))
			g.Expect(a.Cause).To(Equal(c.cause))
			g.Expect(plainFixes(a)).To(ConsistOf(HaveField("Text", Not(ContainSubstring("vCPUs")))))
			g.Expect(a.Waste).To(HaveValue(BeNumerically("~", 0.612-0.306-0.153, 0.001)), "a 2xlarge holds seven of the pods, and an xlarge the rest")
		})
	}
}

func TestABlockerThatChangesNothingHasNoAdvice(t *testing.T) {
	for _, limit := range []time.Duration{10 * time.Minute, time.Nanosecond} {
		g, p := NewWithT(t), newPuzzle("c6a.large")
		p.pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("Never")
		for i, pod := range p.Deployment("db", p.nodes(2, "c6a.large"), nil, "cpu=100m") {
			p.Volume(pod, Zones[i])
		}
		a := answer(t, p.Fleet, someFamilies(), whynode.Question{Kind: whynode.Node, Name: "n0", Limit: limit}).Nodes[0]
		g.Expect(a.Reasons).To(ContainElement(And(HaveField("Cause", nodecause.ConsolidateAfter), HaveField("Fix", BeEmpty()))), "in %s", limit)
	}
}

func TestASearchThatIsCutShortGivesNoWaste(t *testing.T) {
	p := newPuzzle("c6a.large")
	p.pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("Never")
	// Either node could go, but not both.
	p.Deployment("web", p.nodes(2, "c6a.large"), nil, "cpu=100m")
	report := answer(t, p.Fleet, someFamilies(), whynode.Question{Kind: whynode.Node, Name: "n0", Limit: time.Nanosecond})
	NewWithT(t).Expect(report.Nodes[0].Waste).To(BeNil())
}

func TestPodsThatPinSpecialHardwareKeepItsFamily(t *testing.T) {
	g, p := NewWithT(t), newPuzzle("g4dn.xlarge", "g4dn.4xlarge", "c6a.large")
	m := p.nodes(1, "g4dn.4xlarge")
	p.Deployment("a", m, selecting(corev1.LabelInstanceTypeStable, "g4dn.4xlarge"), "cpu=500m")
	p.Deployment("b", m, selecting(corev1.LabelInstanceTypeStable, "g4dn.4xlarge"), "cpu=500m")
	a := search(t, p.Fleet, "node/n0").Nodes[0]
	g.Expect(a.Reasons).To(ContainElements(reason(nodecause.PodPinsSize, "", "shop/a"), reason(nodecause.PodPinsSize, "", "shop/b")))
	keepsFamily := HaveField("Merge", ContainSubstring(`"`+awsv1.LabelInstanceFamily+`":"g4dn"`))
	g.Expect(plainFixes(a)).To(ConsistOf(HaveField("Patches", HaveExactElements(keepsFamily, keepsFamily))))
	g.Expect(a.Waste).To(HaveValue(BeNumerically("~", 1.204-0.526, 0.01)))
}
