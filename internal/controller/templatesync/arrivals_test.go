package templatesync

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

func addNew(t *karpv1.NodeClaimTemplate) { addTaint(t, "new:NoSchedule") }

// pending is a pod with no node, which the rig's node would take.
func pending() *corev1.Pod {
	pod := templatetest.Pod("cpu=1")
	pod.Spec.NodeName, pod.Spec.Tolerations = "", []corev1.Toleration{{Key: "dedicated", Value: "a"}}
	return pod
}

func (r *rig) create(objects ...client.Object) {
	for _, object := range objects {
		r.Expect(r.cluster.Create(r.ctx, object)).To(Succeed())
	}
}

// runFor lets time pass, with a look at each retry.
func (r *rig) runFor(duration time.Duration) {
	for range duration / arrivalRetry {
		r.step()
		r.clock.Step(arrivalRetry)
	}
	r.step()
}

func (r *rig) edited() bool { return apis.TemplateRevisionOf(r.node) > 0 }

// verdict is what the CLI is told.
func (r *rig) verdict(node *corev1.Node) nodetemplate.Plan {
	plan, err := fetch.Assess(r.ctx, r.cluster, nodetemplate.Subject{Pool: r.pool, Claim: r.claim, Node: node})
	r.Expect(err).NotTo(HaveOccurred())
	return plan
}

func TestWhichPodsAnEditWaitsFor(t *testing.T) {
	on := func(spec corev1.NodeSpec) func(*rig, *corev1.Pod) {
		return func(r *rig, pod *corev1.Pod) {
			pod.Spec.NodeName = "other"
			r.create(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "other"}, Spec: spec})
		}
	}
	large := func(_ *rig, pod *corev1.Pod) { pod.Spec.Containers = templatetest.Pod("cpu=3").Spec.Containers }
	drawn := func(priority int32, running string) func(*rig, *corev1.Pod) {
		return func(r *rig, pod *corev1.Pod) {
			pod.Spec.NodeSelector, pod.Spec.Priority = map[string]string{"team": "b"}, &priority
			tenant := templatetest.Pod(running)
			tenant.Name = "tenant"
			r.create(tenant)
		}
	}
	for name, c := range map[string]struct {
		edit    func(*karpv1.NodeClaimTemplate)
		arrange func(*rig, *corev1.Pod)
		waits   bool
	}{
		"pending":             {addNew, func(*rig, *corev1.Pod) {}, true},
		"on a disrupted node": {addNew, on(corev1.NodeSpec{Taints: []corev1.Taint{karpv1.DisruptedNoScheduleTaint}}), true},
		"on a cordoned node":  {addNew, on(corev1.NodeSpec{Unschedulable: true}), true},
		"staying elsewhere":   {addNew, on(corev1.NodeSpec{}), false},
		"tolerant":            {addNew, func(_ *rig, pod *corev1.Pod) { pod.Spec.Tolerations[0] = corev1.Toleration{Operator: "Exists"} }, false},
		"kept off already":    {addNew, func(_ *rig, pod *corev1.Pod) { pod.Spec.Tolerations = nil }, false},
		"gated":               {addNew, func(_ *rig, pod *corev1.Pod) { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{}} }, false},
		"too large":           {addNew, large, false},
		"preempting here": {addNew, func(r *rig, pod *corev1.Pod) {
			large(r, pod)
			pod.Spec.Priority, pod.Status.NominatedNodeName = new(int32(1)), "node"
		}, true},
		"indifferent": {relabel, func(*rig, *corev1.Pod) {}, false},
		"selecting":   {relabel, func(_ *rig, pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"team": "a"} }, true},
		"spread by the label": {relabel, func(_ *rig, pod *corev1.Pod) {
			pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: "team", WhenUnsatisfiable: corev1.DoNotSchedule}}
		}, true},
		"with a volume": {relabel, func(r *rig, pod *corev1.Pod) {
			r.create(templatetest.Volume("data", "team", "a"))
			templatetest.Mount(pod, "data")
		}, true},
		"drawn in, to preempt":   {relabel, drawn(1, "cpu=2"), true},
		"drawn in, with room":    {relabel, drawn(1, "cpu=1"), false},
		"drawn in, with no rank": {relabel, drawn(0, "cpu=2"), false},
	} {
		t.Run(name, func(t *testing.T) {
			r, pod := newRig(t, apis.InPlace), pending()
			c.arrange(r, pod)
			r.create(pod)
			r.edit(c.edit)
			r.step()
			r.Expect(r.edited()).To(Equal(!c.waits))
			r.Expect(r.drift()).To(BeEmpty())
		})
	}
}

func TestAnEditIsJudgedByThePodOnceItHasArrived(t *testing.T) {
	r, pod := newRig(t, apis.InPlace), pending()
	pod.Spec.NodeSelector = map[string]string{"team": "a"}
	r.create(pod)
	r.edit(relabel)
	r.Expect(r.step()).To(Equal(arrivalRetry))
	r.Expect(r.tally()).To(Equal(tally{unconverged: 1}))
	r.Expect(r.verdict(nil).Action).To(Equal(nodetemplate.Edit), "a claim with no room for it")
	r.claim.Status.Allocatable = r.node.Status.Allocatable
	r.Expect(r.verdict(nil).Reason).To(ContainSubstring("pod default/web"), "the CLI foresees this for a node that is still joining")

	pod.Spec.NodeName = r.node.Name
	r.Expect(r.cluster.Update(r.ctx, pod)).To(Succeed())
	r.expectLeftToDrift()
}

func TestAnEditWaitsForTheSuccessorOfAnEvictedPod(t *testing.T) {
	r, pod := newRig(t, apis.InPlace), pending()
	pod.Spec.NodeName = "gone"
	r.controller.podDeleted(r.ctx, pod)
	r.edit(addNew)
	r.runFor(10 * time.Second)
	r.Expect(r.edited()).To(BeFalse())
	r.runFor(5 * time.Second)
	r.Expect(r.edited()).To(BeTrue(), "none came")
}

func TestAnEditStopsWaitingOnANodeThatIsNotCountedOn(t *testing.T) {
	r := newRig(t, apis.InPlace)
	r.create(pending())
	r.edit(addNew)
	r.runFor(nominationTime - arrivalRetry)
	r.restart(2)
	r.runFor(nominationTime - arrivalRetry)
	r.Expect(r.edited()).To(BeFalse(), "a restart has lost the nominations")
	r.runFor(arrivalRetry)
	r.Expect(r.edited()).To(BeTrue())
}

func TestAnEditThatHasWaitedTooLongGoesByDrift(t *testing.T) {
	r := newRig(t, apis.InPlace)
	r.create(pending())
	r.nominated = true
	r.edit(addNew)
	r.runFor(patience - arrivalRetry)
	r.Expect(r.drift()).To(BeEmpty())
	r.runFor(arrivalRetry)
	r.Expect(r.events.Take()).To(ContainElement(MatchRegexp("^TemplateNeedsReplacement: .*waited too long.*default/web")))
	r.restart(2)
	r.runFor(2 * nominationTime)
	r.Expect(r.drift()).To(Equal("NodePoolDrifted"))
	r.Expect(r.verdict(r.node).Action).To(Equal(nodetemplate.Replace))
	r.Expect(r.tally()).To(BeZero())

	r.nominated = false
	r.runFor(nominationTime)
	r.Expect(r.edited()).To(BeTrue())
	r.Expect(r.drift()).To(BeEmpty())
	r.Expect(r.claim.Annotations).NotTo(HaveKey(nodetemplate.OverdueAnnotation))
}

func TestARepairWaitsForAPodToo(t *testing.T) {
	r, pod := newRig(t, apis.Repair), pending()
	pod.Spec.Tolerations = nil
	r.create(pod)
	r.tamper(dropTaints)
	r.Expect(r.node.Spec.Taints).To(BeEmpty())
	r.Expect(r.events.Take()).To(ConsistOf(MatchRegexp("^TemplateRepairWithheld: .*once pod default/web has a node")))
	r.Expect(r.cluster.Delete(r.ctx, pod)).To(Succeed())
	r.rest()
	r.Expect(r.node.Spec.Taints).To(HaveLen(1))
}

func TestAVolumeKeepsItsLabel(t *testing.T) {
	r, pod := newRig(t, apis.InPlace), templatetest.Pod()
	templatetest.Mount(pod, "gone")
	templatetest.Mount(pod, "data")
	r.create(pod)
	r.create(templatetest.Volume("data", "team", "a"))
	r.edit(relabel)
	r.expectLeftToDrift()
	r.Expect(r.verdict(r.node).Reason).To(ContainSubstring("PersistentVolume data"))

	r.edit(func(t *karpv1.NodeClaimTemplate) { t.Labels = map[string]string{"team": "a", "other": "1"} })
	r.step()
	r.Expect(r.edited()).To(BeTrue())
}
