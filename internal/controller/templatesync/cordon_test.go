package templatesync

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

// attracting returns a rig whose edit brings a DaemonSet that takes half of the node.
func attracting(t *testing.T) (*rig, *appsv1.DaemonSet) {
	t.Helper()
	r, set := newRig(t, apis.InPlace), templatetest.DaemonSet("team", "b")
	r.create(set, templatetest.DaemonPod(set, "other", "cpu=1"))
	r.edit(relabel)
	return r, set
}

func (r *rig) expectNode(team string, cordoned bool) {
	r.Expect(r.node).To(And(HaveField("Labels", HaveKeyWithValue("team", team)), HaveField("Spec.Unschedulable", cordoned)))
}

func TestAPodThatTakesADaemonSetsRoomAtTheLastMomentIsSeen(t *testing.T) {
	r, _ := attracting(t)
	r.beforeWrite = map[int]func(){2: func() { r.create(templatetest.Pod("cpu=1500m")) }}
	r.step()
	r.expectNode("a", true)
	r.rest()
	r.expectNode("a", false)
	r.expectLeftToDrift()
}

func TestACordonLastsUntilTheDaemonSetHasItsPod(t *testing.T) {
	for name, end := range map[string]func(*rig, *appsv1.DaemonSet){
		"it has":    func(r *rig, set *appsv1.DaemonSet) { r.create(templatetest.DaemonPod(set, "node", "cpu=1")) },
		"it is not": func(r *rig, set *appsv1.DaemonSet) { r.Expect(r.cluster.Delete(r.ctx, set)).To(Succeed()) },
		"it cannot": func(r *rig, _ *appsv1.DaemonSet) { r.clock.Step(cordonLimit) },
	} {
		t.Run(name, func(t *testing.T) {
			r, set := attracting(t)
			r.step()
			r.create(pending())
			r.step()
			r.expectNode("a", true)
			r.rest()
			r.expectNode("b", true)
			r.restart(1)
			r.runFor(2 * bindingTime)
			r.expectNode("b", true)
			r.Expect(r.tally()).To(Equal(tally{unconverged: 1}))

			end(r, set)
			r.step()
			r.expectNode("b", false)
			r.Expect(r.tally()).To(BeZero())
		})
	}
}

func TestAnothersCordonStays(t *testing.T) {
	r, _ := attracting(t)
	r.tamper(func(node *corev1.Node) { node.Spec.Unschedulable = true })
	r.runFor(2 * cordonLimit)
	r.expectNode("b", true)
}

func TestAWriteThatIsRefusedCordonsNothing(t *testing.T) {
	r, _ := attracting(t)
	r.refusedTeam = "b"
	r.Expect(r.try()).Error().To(HaveOccurred())
	r.expectNode("a", false)
}

func TestAQuarterOfAPoolIsCordonedAtOnce(t *testing.T) {
	g, taken, pool := NewWithT(t), cordons{pools: map[string]string{"x": "other"}}, &karpv1.NodePool{}
	g.Expect([]bool{taken.take("a", pool), taken.take("a", pool), taken.take("b", pool)}).To(Equal([]bool{true, true, false}))
	pool.Status.Nodes = new(int64(8))
	g.Expect([]bool{taken.take("b", pool), taken.take("c", pool)}).To(Equal([]bool{true, false}))
	taken.release("a")
	g.Expect(taken.take("c", pool)).To(BeTrue())
}
