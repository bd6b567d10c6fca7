package whynode_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
	. "github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

func take(t testing.TB, f *Fleet, catalog *instancetypes.Provider) (context.Context, *cluster.Picture) {
	return cluster.Take(instancetypes.WithDefaults(t.Context()), cluster.Sources{Reader: f.Reader(),
		Catalog: func() (*instancetypes.Provider, error) { return catalog, nil },
		Prices:  lo.Ternary(f.Prices == nil, nil, func(context.Context, running.Controller) (*prices.List, error) { return f.Prices, nil })})
}

func answer(t testing.TB, f *Fleet, catalog *instancetypes.Provider, question whynode.Question) whynode.Report {
	t.Helper()
	ctx, picture := take(t, f, catalog)
	report, err := whynode.Ask(ctx, picture, question)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return report
}

// search has all the time that a busy machine may need.
func search(t testing.TB, f *Fleet, target string) whynode.Report {
	t.Helper()
	question, _ := whynode.ParseTarget(target)
	question.Limit = 10 * time.Minute
	return answer(t, f, someFamilies(), question)
}

// ask stops at Karpenter's next step.
func ask(t testing.TB, f *Fleet, catalog *instancetypes.Provider, target string) whynode.Report {
	t.Helper()
	question, _ := whynode.ParseTarget(target)
	question.Brief = true
	return answer(t, f, catalog, question)
}

// scene is the node "a", an m5.2xlarge, which runs shop/web with one CPU.
type scene struct {
	*Fleet
	pool *karpv1.NodePool
	a    Machine
	web  *corev1.Pod
}

func newScene() *scene {
	s := &scene{Fleet: New(Catalog())}
	s.pool = s.Pool("main")
	s.a = s.Node(s.pool, "a", "m5.2xlarge", Zones[0])
	s.web = s.Pod(s.a, "web", "cpu=1")
	return s
}

func (s *scene) neighbour() Machine { return s.Node(s.pool, "b", "m5.2xlarge", Zones[1]) }

func (s *scene) requests(requests ...string) {
	s.web.Spec.Containers[0].Resources.Requests = templatetest.Resources(requests...)
}

func (s *scene) allowSpot() {
	s.pool.Spec.Template.Spec.Requirements[0].Values = []string{karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeSpot}
}

func (s *scene) spot(gates string) {
	s.allowSpot()
	s.a.Claim.Labels[karpv1.CapacityTypeLabelKey] = karpv1.CapacityTypeSpot
	controller := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "karpenter"}}
	controller.Spec.Template.Spec.Containers = []corev1.Container{{Env: []corev1.EnvVar{{Name: "KARPENTER_SERVICE"}, {Name: "FEATURE_GATES", Value: gates}}}}
	s.Objects = append(s.Objects, lo.Ternary(gates == "", &appsv1.Deployment{}, controller))
}

func reason(cause nodecause.Cause, field string, words ...string) types.GomegaMatcher {
	return And(append(lo.Map(words, func(w string, _ int) types.GomegaMatcher { return HaveField("Message", ContainSubstring(w)) }),
		HaveField("Cause", cause), HaveField("Field", ContainSubstring(field)))...)
}

func TestWhyANodeStays(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*scene)
		verdict whynode.Verdict
		reasons []any
	}{
		"it does not: empty":           {func(s *scene) { s.web.Status.Phase = corev1.PodSucceeded }, whynode.Delete, nil},
		"it does not: room elsewhere":  {func(s *scene) { s.neighbour() }, whynode.Delete, nil},
		"it does not: a cheaper type":  {func(*scene) {}, whynode.Replace, nil},
		"it does not: spot is cheaper": {(*scene).allowSpot, whynode.Replace, nil},
		"it does not: spot, with room": {func(s *scene) { s.neighbour(); s.spot("SpotToSpotConsolidation=false") }, whynode.Delete, nil},
		"every blocker at once": {func(s *scene) {
			s.a.Node.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
			s.Pod(s.a, "job").Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
			s.Budget("web", "web", 0)
			s.a.Claim.Status.LastPodEventTime = metav1.Now()
			s.pool.Spec.Disruption = karpv1.Disruption{ConsolidationPolicy: karpv1.ConsolidationPolicyWhenEmpty, ConsolidateAfter: karpv1.MustParseNillableDuration("1h"),
				Budgets: []karpv1.Budget{{Nodes: "10%"}, {Nodes: "0"}, {Nodes: "0", Reasons: []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted}}}}
		}, whynode.Keep, []any{
			reason(nodecause.Policy, "consolidationPolicy", "WhenEmpty"), reason(nodecause.DoNotDisrupt, "annotations", "Node a"), reason(nodecause.DoNotDisrupt, "", "Pod shop/job"),
			reason(nodecause.PodDisruptionBudget, "", "PodDisruptionBudget shop/web", "pod shop/web"), reason(nodecause.BudgetClosed, "spec.disruption.budgets[1]"),
			reason(nodecause.ConsolidateAfter, "consolidateAfter", "ends in 59m"),
		}},
		"a budget that others use": {func(s *scene) {
			s.pool.Spec.Disruption.Budgets[0].Nodes, s.neighbour().Node.Status.Conditions = "1", nil
		}, whynode.Keep, []any{reason(nodecause.BudgetInUse, "budgets[0]")}},
		"a static pool": {func(s *scene) { s.pool.Spec.Replicas = new(int64(1)) }, whynode.Keep, []any{reason(nodecause.StaticPool, "spec.replicas")}},
		"Balanced": {func(s *scene) {
			s.pool.Spec.Disruption.ConsolidationPolicy = karpv1.ConsolidationPolicyBalanced
			s.requests("cpu=7")
		}, whynode.Keep, []any{reason(nodecause.Policy, "consolidationPolicy", "Balanced", "where 0.50 is needed")}},
		"a pod that needs this node": {func(s *scene) {
			s.neighbour()
			s.a.Node.Labels["disk"], s.web.Spec.NodeSelector = "ssd", map[string]string{"disk": "ssd"}
		}, whynode.Keep, []any{reason(nodecause.PodFitsNowhere, "spec.nodeSelector", "pod shop/web", "disk")}},
		"a large pod": {func(s *scene) { s.requests("cpu=7", "memory=20Gi") }, whynode.Keep, []any{reason(nodecause.NoCheaperType, "requests[memory]", "pod shop/web requests 20Gi")}},
		"many pods": {func(s *scene) {
			for i := range 6 {
				s.Pod(s.a, fmt.Sprint("p", i), "cpu=1", "memory=4Gi")
			}
		}, whynode.Keep, []any{reason(nodecause.NoCheaperType, "requests[memory]", "for less than m5.2xlarge")}},
		"pods from elsewhere": {func(s *scene) {
			pending := s.Pod(s.a, "late", "cpu=30")
			pending.Spec.NodeName, pending.Status = "", corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}}
		}, whynode.Keep, []any{reason(nodecause.OtherPodsWaiting, "", "pod shop/late")}},
		"pods of two pools": {func(s *scene) {
			s.web.Spec.NodeSelector = map[string]string{corev1.LabelArchStable: "amd64"}
			s.Pod(s.a, "arm").Spec.NodeSelector = map[string]string{corev1.LabelArchStable: "arm64"}
		}, whynode.Keep, []any{reason(nodecause.SeveralNodesNeeded, "", "2 new nodes")}},
		"minValues": {func(s *scene) {
			s.requests("cpu=7")
			s.pool.Spec.Template.Spec.Requirements[1].MinValues = new(3)
		}, whynode.Keep, []any{reason(nodecause.MinValues, "requirements", "minValues")}},
		"the spot gate is off":    {func(s *scene) { s.spot("SpotToSpotConsolidation=false") }, whynode.Keep, []any{reason(nodecause.SpotToSpot, "FEATURE_GATES")}},
		"the spot gate is hidden": {func(s *scene) { s.spot("") }, whynode.Undecided, []any{reason(nodecause.SpotToSpot, "", "could not be read")}},
		"the spot gate is on":     {func(s *scene) { s.spot("SpotToSpotConsolidation=true") }, whynode.Undecided, []any{reason(nodecause.PriceUnknown, "", "spot prices")}},
		"only spot could be cheaper": {func(s *scene) { s.allowSpot(); s.requests("cpu=7", "memory=20Gi") },
			whynode.Undecided, []any{reason(nodecause.PriceUnknown, "", "spot")}},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), newScene()
			c.arrange(s)
			report := ask(t, s.Fleet, Catalog(), "node/a")
			g.Expect(report.Nodes[0].Reasons).To(ConsistOf(c.reasons...))
			g.Expect(report.Nodes[0].Verdict).To(Equal(c.verdict))
			g.Expect(report.Stuck()).To(BeFalse(), "these are all good reasons")
		})
	}
}

func TestWhatHoldsUpADrift(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*scene)
		stuck   bool
		reasons []any
	}{
		"nothing":           {func(s *scene) { s.pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("Never") }, false, nil},
		"a budget for pods": {func(s *scene) { s.Budget("web", "web", 0) }, true, []any{reason(nodecause.PodDisruptionBudget, "")}},
		"not with a time limit": {func(s *scene) {
			s.Budget("web", "web", 0)
			s.a.Claim.Spec.TerminationGracePeriod = &metav1.Duration{Duration: time.Hour}
		}, false, nil},
		"a window": {func(s *scene) {
			s.pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0", Schedule: new(fmt.Sprintf("0 %d * * *", time.Now().UTC().Hour())), Duration: &metav1.Duration{Duration: 3 * time.Hour}}}
		}, false, []any{reason(nodecause.BudgetClosed, "budgets[0]", "opens in")}},
		"a limit": {func(s *scene) { s.pool.Spec.Limits = karpv1.Limits(templatetest.Resources("cpu=0")) }, true, []any{reason(nodecause.PodFitsNowhere, "", "limit")}},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), newScene()
			s.EditClass(func(spec *awsv1.EC2NodeClassSpec) { spec.Tags = map[string]string{"team": "a"} })
			s.a.Drift(drift.ClassHash)
			c.arrange(s)
			answer := ask(t, s.Fleet, Catalog(), "nodeclaim/a-claim").Nodes[0]
			g.Expect(answer.Drift).To(ConsistOf(reason("NodeClassDrift", "spec.tags")))
			g.Expect(answer.Reasons).To(ConsistOf(c.reasons...))
			g.Expect(answer.Stuck).To(Equal(c.stuck))
		})
	}
}

func TestWhyThisType(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.web.Spec.NodeSelector = map[string]string{corev1.LabelArchStable: "amd64"}
	s.requests("cpu=3")
	s.a.Claim.Spec.Requirements = append(s.a.Claim.Spec.Requirements, In(corev1.LabelInstanceTypeStable, "m5.2xlarge"))
	g.Expect(ask(t, s.Fleet, Catalog(), "node/a").Nodes[0].Type).To(HaveExactElements(
		reason(nodecause.PoolRequirement, "requirements[1]", "instance-family In [c5, m5, r5 and 1 more]"),
		reason(nodecause.PodConstraint, "spec.nodeSelector[kubernetes.io/arch]", "pod shop/web", "such as c6g.medium"),
		reason(nodecause.Requests, "requests[cpu]", "pod shop/web requests 3", "3 cheaper or smaller types, such as c5.large"),
		reason(nodecause.SizedAtLaunch, "spec.resources.requests", "such as c5.xlarge")))
}

func TestTheFleetIsGroupedWithTheLargestWasteFirst(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.Budget("web", "web", 0)
	for i := range 2 {
		s.Node(s.pool, fmt.Sprint("held", i), "m5.4xlarge", Zones[0]).Node.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true"
	}
	s.Node(s.Pool("other"), "free", "m5.large", Zones[0])
	s.pool.Spec.Limits, s.pool.Status.Resources = karpv1.Limits(templatetest.Resources("cpu=100")), templatetest.Resources("cpu=40")
	group := func(cause nodecause.Cause, waste float64, nodes ...string) types.GomegaMatcher {
		return And(HaveField("Cause", cause), HaveField("Waste", BeNumerically("~", waste)), HaveField("Nodes", nodes))
	}
	held := []any{group(nodecause.DoNotDisrupt, 2*0.768, "held0", "held1"), group(nodecause.PodDisruptionBudget, 0.384, "a")}
	g.Expect(ask(t, s.Fleet, Catalog(), "nodes").Groups).To(HaveExactElements(append(held, group(nodecause.None, 0.096, "free"))...))

	report := ask(t, s.Fleet, Catalog(), "nodepool/main")
	g.Expect(report.Groups).To(HaveExactElements(held...))
	g.Expect(report.NodePool.Limits).To(ConsistOf(whynode.Limit{Resource: "cpu", Limit: "100", Used: "40"}))
	g.Expect(report.NodePool.Budgets).To(And(HaveLen(3), HaveEach(HaveField("Allowed", 3))))
}

func TestNodesThatKarpenterDoesNotJudge(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.Objects = append(s.Objects, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "fargate"}}, &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "new"}})
	s.neighbour().Claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDisruptionReason, "Empty", "Empty")
	delete(s.Node(s.pool, "own", "m5.large", Zones[0]).Claim.Labels, karpv1.NodePoolLabelKey)
	for target, want := range map[string]types.GomegaMatcher{
		"node/fargate": HaveField("Cause", nodecause.NotManaged), "node/own": HaveField("Cause", nodecause.NotManaged),
		"nodeclaim/new": HaveField("Cause", nodecause.Launch), "node/b": HaveField("Verdict", whynode.Leaving),
	} {
		g.Expect(ask(t, s.Fleet, Catalog(), target).Nodes).To(ConsistOf(want), target)
	}
	s.Class.Status.Subnets = nil
	g.Expect(ask(t, s.Fleet, Catalog(), "node/a").Nodes[0].Verdict).To(Equal(whynode.Undecided))
}

// BenchmarkEngine leaves out the reading of the cluster, which test/benchmarks includes.
func BenchmarkEngine(b *testing.B) {
	f := Large(1000)
	f.ReadyClass()
	for _, target := range []string{"node/node-0-0", "nodepool/team-0", "nodes"} {
		b.Run(target, func(b *testing.B) {
			question, _ := whynode.ParseTarget(target)
			for b.Loop() {
				b.Log(lo.CountValuesBy(answer(b, f, Catalog(), question).Nodes, func(a whynode.Answer) string {
					return fmt.Sprint(a.Verdict, " ", a.Cause, " ", len(a.Fixes), " ", a.Waste != nil)
				}))
			}
		})
	}
}
