package templatesync

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/controller/intercept/driftshield"
	"github.com/plumbline/plumbline/internal/controller/intercept/interlock"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

// rig is one pool with one node. Its fields are fresh after each step.
type rig struct {
	*WithT
	ctx        context.Context
	cluster    client.WithWatch
	controller *Controller
	clock      *clocktesting.FakeClock
	events     *templatetest.Recorder
	pool       *karpv1.NodePool
	claim      *karpv1.NodeClaim
	node       *corev1.Node
	// writes counts the controller's attempts. Those after the allowed number fail.
	writes, allowed int
	// cachedNode, when set, is what the controller reads in place of the stored node.
	cachedNode *corev1.Node
	// beforeWrite holds what happens just before the write with a given number.
	beforeWrite map[int]func()
	// refusedTeam is a value of the label that a webhook allows on no Node.
	refusedTeam string
	// nominated is what Karpenter's cluster state says of the node.
	nominated bool
}

func (r *rig) IsNodeNominated(string) bool { return r.nominated }

func newRig(t *testing.T, mode apis.SyncMode, edits ...func(*karpv1.NodeClaimTemplate)) *rig {
	t.Helper()
	r := &rig{WithT: NewWithT(t), ctx: t.Context(), pool: templatetest.Pool(mode), clock: clocktesting.NewFakeClock(time.Now()), events: &templatetest.Recorder{}}
	for _, edit := range edits {
		edit(&r.pool.Spec.Template)
	}
	r.claim, r.node = templatetest.Launch(templatetest.Rehash(r.pool))
	r.claim.StatusConditions().SetTrue(karpv1.ConditionTypeInitialized)
	r.cluster = templatetest.Cluster(r.pool, r.claim, r.node)
	r.restart(1)
	r.step()
	r.Expect(r.claim.Annotations).To(HaveKey(apis.TemplateRecordAnnotation))
	r.restart(100)
	return r
}

func (r *rig) restart(allowedWrites int) {
	r.writes, r.allowed, r.beforeWrite = 0, allowedWrites, nil
	r.controller = NewController(r.clock, interceptor.NewClient(r.cluster, interceptor.Funcs{
		Patch: func(ctx context.Context, inner client.WithWatch, object client.Object, patch client.Patch, options ...client.PatchOption) error {
			node, isNode := object.(*corev1.Node)
			if r.writes++; r.writes > r.allowed || isNode && r.refusedTeam != "" && node.Labels["team"] == r.refusedTeam {
				return errors.New("refused")
			}
			if happen := r.beforeWrite[r.writes]; happen != nil {
				happen()
			}
			return inner.Patch(ctx, object, patch, options...)
		},
		Get: func(ctx context.Context, inner client.WithWatch, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
			if node, ok := object.(*corev1.Node); ok && r.cachedNode != nil {
				r.cachedNode.DeepCopyInto(node)
				return nil
			}
			return inner.Get(ctx, key, object, options...)
		},
	}), nil, r.events, r, interlock.New(r.clock))
}

func (r *rig) try() (reconcile.Result, error) {
	result, err := r.controller.Reconcile(r.ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(r.claim)})
	for _, object := range []client.Object{r.claim, r.node} {
		r.Expect(r.cluster.Get(r.ctx, client.ObjectKeyFromObject(object), object)).To(Succeed())
	}
	return result, err
}

func (r *rig) step() time.Duration {
	result, err := r.try()
	r.Expect(err).NotTo(HaveOccurred())
	return result.RequeueAfter
}

// rest lets the controller take its second look after a write.
func (r *rig) rest() time.Duration {
	r.clock.Step(bindingTime)
	return r.step()
}

// tamper changes the node, and runs the controller until it has made up its mind.
func (r *rig) tamper(change func(*corev1.Node)) time.Duration {
	change(r.node)
	r.Expect(r.cluster.Update(r.ctx, r.node)).To(Succeed())
	r.clock.Step(r.step())
	return r.step()
}

func (r *rig) edit(change func(*karpv1.NodeClaimTemplate)) {
	change(&r.pool.Spec.Template)
	r.Expect(r.cluster.Update(r.ctx, templatetest.Rehash(r.pool))).To(Succeed())
}

// drift is the reason that Karpenter's drift check gives, behind the shield.
func (r *rig) drift() (string, error) {
	return templatetest.Drift(r.ctx, driftshield.Client(r.cluster), r.cluster, r.claim)
}

func (r *rig) tally() tally {
	tallies, err := (&gauges{reader: r.cluster}).count(r.ctx)
	r.Expect(err).NotTo(HaveOccurred())
	return *tallies[r.pool.Name]
}

func dropTeam(node *corev1.Node)           { delete(node.Labels, "team") }
func dropTaints(node *corev1.Node)         { node.Spec.Taints = nil }
func relabel(t *karpv1.NodeClaimTemplate)  { t.Labels["team"] = "b" }
func addEvict(t *karpv1.NodeClaimTemplate) { addTaint(t, "evict:NoExecute") }

func addTaint(t *karpv1.NodeClaimTemplate, taint string) {
	t.Spec.Taints = append(t.Spec.Taints, templatetest.Taint(taint))
}

func TestReportTellsOnceAndWritesNothing(t *testing.T) {
	for _, mode := range []apis.SyncMode{apis.Report, "repair"} {
		r := newRig(t, mode)
		for range 2 {
			r.Expect(r.tamper(dropTeam)).To(Equal(reminderInterval))
			r.step()
			r.Expect(r.events.Take()).To(ConsistOf("TemplateDiverged: Node differs from NodePool main: label team=a is missing. " +
				"Annotate the pool with plumbline/template-sync=Repair to have it put back."))
			r.Expect(r.tally()).To(Equal(tally{diverged: 1}))
			r.Expect(r.tamper(func(node *corev1.Node) { node.Labels["team"] = "a" })).To(BeZero())
			r.Expect(r.tally()).To(BeZero())
		}
		r.Expect(r.writes).To(BeZero())
	}
}

func TestRepairPutsBackAllButNoExecute(t *testing.T) {
	r := newRig(t, apis.Repair, addEvict)
	r.tamper(func(node *corev1.Node) { dropTeam(node); dropTaints(node) })
	r.Expect(r.node.Labels).To(HaveKeyWithValue("team", "a"))
	r.Expect(r.node.Spec.Taints).To(Equal(templatetest.Taints("dedicated=a:NoSchedule")))
	r.Expect(r.events.Take()).To(ConsistOf(
		MatchRegexp(`^TemplateRepaired: .*label team=a is missing; taint dedicated=a:NoSchedule is missing\.$`),
		MatchRegexp(`^TemplateDiverged: .*main: taint evict:NoExecute is missing\. A NoExecute taint could evict`)))
	r.Expect(r.writes).To(Equal(1))
}

func TestRepairBacksOffFromOneKey(t *testing.T) {
	r := newRig(t, apis.Repair)
	for range freeRepairs {
		r.tamper(dropTeam)
		r.Expect(r.node.Labels).To(HaveKey("team"))
		r.rest()
	}
	for _, minutes := range []time.Duration{1, 2, 4, 8, 16, 32, 32} {
		r.events.Take()
		wait := r.tamper(dropTeam)
		r.Expect(wait).To(Equal(minutes*time.Minute - bindingTime - settleTime))
		r.Expect(r.node.Labels).NotTo(HaveKey("team"))
		r.Expect(r.events.Take()).To(ConsistOf(HavePrefix("TemplateRepairBackOff")))
		r.clock.Step(wait)
		r.step()
		r.Expect(r.node.Labels).To(HaveKey("team"))
		r.rest()
	}
	r.tamper(func(node *corev1.Node) { dropTeam(node); dropTaints(node) })
	r.Expect(r.node.Spec.Taints).To(HaveLen(1), "another key does not wait")

	r.tamper(func(node *corev1.Node) { node.Labels["team"] = "a" })
	r.clock.Step(time.Hour)
	r.tamper(dropTeam)
	r.tamper(dropTeam)
	r.Expect(r.node.Labels).To(HaveKey("team"), "the dispute is forgotten")
}

func TestAnEditIsTwoWritesEvenWithASlowCache(t *testing.T) {
	r := newRig(t, apis.InPlace)
	r.edit(func(t *karpv1.NodeClaimTemplate) { relabel(t); t.Spec.Taints[0].Value = "b" })
	r.Expect(r.tally()).To(Equal(tally{unconverged: 1}))
	r.cachedNode = r.node.DeepCopy()
	r.step()
	r.step()
	r.cachedNode = nil
	r.Expect(r.rest()).To(BeZero())
	r.Expect(r.writes).To(Equal(2))
	r.Expect(r.node.Labels).To(HaveKeyWithValue("team", "b"))
	r.Expect(r.tally()).To(BeZero())
	r.Expect(r.events.Take()).To(ConsistOf(HavePrefix("TemplateEditedInPlace")))

	r.tamper(dropTaints)
	r.Expect(r.node.Spec.Taints).To(Equal(templatetest.Taints("dedicated=b:NoSchedule")), "repair goes by the record, not the claim's spec")
}

func TestACrashAtAnyWriteLosesNothing(t *testing.T) {
	for allowed := range 2 {
		r := newRig(t, apis.InPlace)
		r.edit(func(t *karpv1.NodeClaimTemplate) { t.Labels = map[string]string{"brief": "1"} })
		r.restart(allowed)
		r.Expect(r.try()).Error().To(HaveOccurred())
		r.Expect(r.events.Take()).To(ConsistOf(HavePrefix("TemplateSyncFailed")))
		r.Expect(r.tally()).To(Equal(tally{unconverged: 1}))

		r.edit(func(t *karpv1.NodeClaimTemplate) { t.Labels = map[string]string{"last": "1"} })
		r.restart(2)
		r.step()
		claim, node := templatetest.Launch(r.pool)
		r.Expect(r.claim.Labels).To(Equal(claim.Labels))
		r.Expect(r.node.Labels).To(Equal(node.Labels))
		r.Expect(r.tally()).To(BeZero())
	}
}

func TestAnEditWaits(t *testing.T) {
	for name, hold := range map[string]func(*rig){
		"for Karpenter to hash the pool": func(r *rig) {
			r.pool.Spec.Template.Labels["team"] = "c"
			r.Expect(r.cluster.Update(r.ctx, r.pool)).To(Succeed())
		},
		"for a valid template": func(r *rig) { r.edit(func(t *karpv1.NodeClaimTemplate) { addTaint(t, "dedicated=twice:NoSchedule") }) },
		"for the node to register": func(r *rig) {
			r.claim.StatusConditions().SetUnknown(karpv1.ConditionTypeRegistered)
			r.Expect(r.cluster.Status().Update(r.ctx, r.claim)).To(Succeed())
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, apis.InPlace)
			r.edit(relabel)
			hold(r)
			r.step()
			r.Expect(r.writes).To(BeZero())
			r.Expect(r.tally()).To(Equal(tally{unconverged: 1}))
			r.Expect(r.drift()).To(BeEmpty())
		})
	}
}

func TestARefusedEditSaysWhy(t *testing.T) {
	r := newRig(t, apis.InPlace)
	r.Expect(r.cluster.Create(r.ctx, templatetest.DaemonSet("team", "a"))).To(Succeed())
	r.edit(relabel)
	r.step()
	r.step()
	why := MatchRegexp("^TemplateNeedsReplacement: .*DaemonSet kube-system/agent")
	r.Expect(r.events.Take()).To(ConsistOf(why, why), "on the claim and on the pool")
	r.Expect(r.writes).To(BeZero())
	r.Expect(r.tally()).To(BeZero())
	r.Expect(r.drift()).To(Equal("NodePoolDrifted"))
}

func TestAnUnknownModeIsReported(t *testing.T) {
	g, events := NewWithT(t), &templatetest.Recorder{}
	for _, mode := range []apis.SyncMode{apis.InPlace, "inplace"} {
		g.Expect(NewModeController(events).Reconcile(t.Context(), templatetest.Pool(mode))).Error().NotTo(HaveOccurred())
	}
	g.Expect(events.Take()).To(ConsistOf(HavePrefix(`ConfigurationProblem: The annotation plumbline/template-sync is "inplace"`)))
}

func TestOnlyTheLeaderExportsGauges(t *testing.T) {
	r, elected := newRig(t, apis.Report), make(chan struct{})
	r.tamper(dropTeam)
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(&gauges{reader: r.cluster, elected: elected})
	r.Expect(registry.Gather()).To(BeEmpty())
	close(elected)
	r.Expect(registry.Gather()).To(HaveLen(2))
}
