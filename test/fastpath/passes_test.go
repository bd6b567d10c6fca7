package fastpath

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/test/environment"
)

// fullFleet has that many nodes that must stay, and after them in Karpenter's order one that can go.
func fullFleet(t *testing.T, full int) (f *fleet, pool *karpv1.NodePool, spare *corev1.Node) {
	f = newFleet(t, 1)
	pool = f.poolOf("main", "m5.large")
	for range full {
		f.pod(f.node(pool, "m5.large", 0), "large", environment.CPU("1200m"))
	}
	spare = f.node(pool, "m5.large", 0)
	f.pod(spare, "small", environment.CPU("400m"))
	f.pod(spare, "small", environment.CPU("400m"))
	return f, pool, spare
}

// meddling calls a function before each list. An error fails the list.
type meddling struct {
	client.Client
	before func(list client.ObjectList, options *client.ListOptions) error
}

func (m meddling) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if err := m.before(list, new(client.ListOptions).ApplyOptions(options)); err != nil {
		return err
	}
	return m.Client.List(ctx, list, options...)
}

// isTheProofs tells the list with which a proof begins from upstream's, which copy.
func isTheProofs(options *client.ListOptions) bool {
	return options.FieldSelector != nil && lo.FromPtr(options.UnsafeDisableDeepCopy)
}

func (r *running) count(reason string) int {
	return lo.CountBy(r.published, func(e events.Event) bool { return e.Reason == reason })
}

func TestAPassIsBoundAsUpstreamsIs(t *testing.T) {
	for name, c := range map[string]struct {
		hold func(*fleet, *karpv1.NodePool, *corev1.Node)
		want string
	}{
		"by nothing": {func(*fleet, *karpv1.NodePool, *corev1.Node) {}, "delete"},
		"by a budget": {func(_ *fleet, pool *karpv1.NodePool, _ *corev1.Node) {
			pool.Spec.Disruption.Budgets[0].Nodes = "0"
		}, keep},
		"by do-not-disrupt": {func(_ *fleet, _ *karpv1.NodePool, spare *corev1.Node) {
			spare.Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
		}, keep},
		"by a PodDisruptionBudget": {func(f *fleet, _ *karpv1.NodePool, _ *corev1.Node) {
			f.objects = append(f.objects, &policyv1.PodDisruptionBudget{
				ObjectMeta: metav1.ObjectMeta{Namespace: environment.Namespace, Name: "small"},
				Spec:       policyv1.PodDisruptionBudgetSpec{Selector: environment.Pods("small", 0).Spec.Selector},
			})
		}, keep},
	} {
		f, pool, spare := fullFleet(t, 3)
		c.hold(f, pool, spare)
		r := f.open()
		_, single := r.ours()
		NewWithT(t).Expect(r.pass(single)).To(And(HavePrefix(c.want), Equal(r.pass(r.stockSingle()))), name)
	}
}

func TestAPassThatABudgetHeldUpIsRepeated(t *testing.T) {
	f, _, spare := fullFleet(t, 3)
	g, r := NewWithT(t), f.open()
	_, single := r.ours()
	g.Expect(describe(single.ComputeCommands(r.ctx, map[string]int{"main": 0}, r.candidates(single)...))).To(Equal(keep))
	g.Expect(r.pass(single)).To(Equal("delete\n" + spare.Name))
}

func TestASettledFleetIsJudgedAgainOnlyAfterAChange(t *testing.T) {
	f, _, spare := fullFleet(t, 3)
	spare.Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
	g, r, proofs := NewWithT(t), f.open(), 0
	r.Kube = meddling{r.Kube, func(_ client.ObjectList, options *client.ListOptions) error {
		proofs += lo.Ternary(isTheProofs(options), 1, 0)
		return nil
	}}
	_, single := r.ours()
	g.Expect([]any{r.pass(single), r.pass(single), proofs}).To(Equal([]any{keep, keep, 3}))
	f.clock.Step(time.Second)
	r.Cluster.MarkUnconsolidated()
	g.Expect([]any{r.pass(single), proofs}).To(Equal([]any{keep, 6}))
}

// slowSingle returns single-node consolidation for which each candidate takes a minute, so that a pass judges four.
func slowSingle(f *fleet, r *running) disruption.Method {
	r.Kube = meddling{r.Kube, func(_ client.ObjectList, options *client.ListOptions) error {
		if isTheProofs(options) {
			f.clock.Step(time.Minute)
		}
		return nil
	}}
	_, single := r.ours()
	return single
}

func TestAPassThatRunsOutOfTimeGoesOnWhereItStopped(t *testing.T) {
	f, _, spare := fullFleet(t, 5)
	g, r := NewWithT(t), f.open()
	single := slowSingle(f, r)
	g.Expect(r.pass(single)).To(Equal(keep), "four candidates take over three minutes")
	g.Expect(r.pass(single)).To(Equal("delete\n" + spare.Name))
}

func TestALargeNodeThatFallsIdleDoesNotWaitBehindThoseThatAPassMissed(t *testing.T) {
	f, pool, _ := fullFleet(t, 8)
	large := f.node(pool, "m5.24xlarge", 0)
	job := f.pod(large, "job", environment.CPU("94"))
	f.pod(large, "large", environment.CPU("1200m"))
	g, r := NewWithT(t), f.open()
	single := slowSingle(f, r)
	g.Expect(r.pass(single)).To(Equal(keep))

	f.dropPods(func(pod *corev1.Pod) bool { return pod == job })
	r.stored.Client = snapshot.Of(f.objects...)
	r.Cluster.DeletePod(client.ObjectKeyFromObject(job))
	g.Expect(r.pass(single)).To(And(HavePrefix("replace\n"+large.Name+"\n"), Equal(r.pass(r.stockSingle()))))
}

func TestEveryNodeIsReachedThoughNewOnesKeepComing(t *testing.T) {
	f, _, spare := fullFleet(t, 60)
	r := f.open()
	single := slowSingle(f, r)
	last, others := lo.FilterReject(r.candidates(single), func(c *disruption.Candidate, _ int) bool { return c.Name() == spare.Name })
	// Each pass has five new candidates, which is more than it can judge, and they all come before the spare one.
	decisions := lo.Times(5, func(pass int) string {
		return describe(single.ComputeCommands(r.ctx, r.budgets(), slices.Concat(others[:10+5*pass], last)...))
	})
	NewWithT(t).Expect(decisions).To(ContainElement("delete\n" + spare.Name))
}

// Upstream keeps a replacement's 600 cheapest types, and its validation wants the same ones. Lower limits put that cut
// through each of the ties among our fewer types.
func TestValidationCutsAPriceTieWhereTheSimulationDid(t *testing.T) {
	defer func(limit int) { scheduler.MaxInstanceTypes = limit }(scheduler.MaxInstanceTypes)
	f := newFleet(t, 1)
	pool := f.add(environment.NodePool("main", f.class.Name, environment.Requirement(awsv1.LabelInstanceCPU, "Exists")))
	for range 2 {
		node := f.node(pool, "m5.24xlarge", 0)
		node.Spec.Taints = []corev1.Taint{{Key: "closed", Effect: corev1.TaintEffectNoSchedule}}
		f.pod(node, "small")
	}
	r := f.open()
	for limit := 5; limit < 70; limit++ {
		scheduler.MaxInstanceTypes = limit
		multi, single := r.ours()
		NewWithT(t).Expect([]string{r.pass(multi), r.pass(single)}).To(HaveEach(HavePrefix("replace")), "with a limit of %d types", limit)
	}
}

func TestAShortcutThatFailsLeavesUpstreamsDecision(t *testing.T) {
	for name, fail := range map[string]func() error{"an error": func() error { return errors.New("broken") }, "a panic": func() error { panic("broken") }} {
		f, _, spare := fullFleet(t, 3)
		g, r, failures := NewWithT(t), f.open(), 0
		r.Kube = meddling{r.Kube, func(_ client.ObjectList, options *client.ListOptions) error {
			if !isTheProofs(options) {
				return nil
			}
			failures++
			return fail()
		}}
		multi, single := r.ours()
		g.Expect([]any{r.pass(multi), r.pass(single), failures}).To(Equal([]any{keep, "delete\n" + spare.Name, 5}), name)
	}
}

func TestProofsDoNotFloodTheEventQueue(t *testing.T) {
	f, _, _ := fullFleet(t, 300)
	g, r := NewWithT(t), f.open()
	_, single := r.ours()
	g.Expect(r.pass(single)).To(HavePrefix("delete"))
	g.Expect(r.count(events.Unconsolidatable)).To(And(BeNumerically(">=", 2*250), BeNumerically("<", 2*300)), "for the node and the claim")
	g.Expect(fmt.Sprint(r.published)).To(ContainSubstring("Can't replace with a cheaper node. Pod default/large-"))
}

// Each team has a node with room, in a zone that has too many of its pods. This is the fleet of BenchmarkPass/zones.
func TestAPassSimulatesNoNodeThatZoneSpreadsHold(t *testing.T) {
	const nodes, teams = 1000, 4
	g, f := NewWithT(t), newFleet(t, 1)
	pool := f.poolOf("main", "m5.large")
	for i := range nodes {
		f.pod(f.node(pool, "m5.large", i%3), fmt.Sprint("team-", i%teams), environment.CPU("1200m"),
			environment.SpreadBy(environment.ZoneLabel), lo.Ternary(i%2 == 0, nothing, softly))
	}
	for team := range teams {
		roomy := f.node(pool, "m5.large", 0)
		roomy.Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
		for range 4 {
			f.pod(roomy, fmt.Sprint("team-", team), environment.CPU("10m"))
		}
	}
	r, budgetReads := f.open(), 0
	r.Kube = meddling{r.Kube, func(list client.ObjectList, _ *client.ListOptions) error {
		if _, ofBudgets := list.(*policyv1.PodDisruptionBudgetList); ofBudgets {
			budgetReads++
		}
		return nil
	}}
	_, single := r.ours()
	candidates := r.candidates(single)
	g.Expect(candidates).To(HaveLen(nodes))
	budgetReads = 0
	g.Expect(describe(single.ComputeCommands(r.ctx, r.budgets(), candidates...))).To(Equal(keep))
	g.Expect(budgetReads).To(Equal(1), "the survey reads them, and so would each simulation")
	g.Expect(describe(r.stockSingle().ComputeCommands(r.ctx, r.budgets(), candidates[:3]...))).To(Equal(keep))
}
