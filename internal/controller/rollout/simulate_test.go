package rollout

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

type places = map[string][]string

func (w *world) limit(cpu string) {
	w.pool.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse(cpu)}
}

func (w *world) eachPod(edit func(*corev1.Pod)) {
	for _, object := range w.Objects {
		if pod, isPod := object.(*corev1.Pod); isPod {
			edit(pod)
		}
	}
}

func TestWhereThePodsOfOnePassGo(t *testing.T) {
	const two, one = "new main for 2", "new main for 1"
	for name, c := range map[string]struct {
		build func(*world)
		want  places
	}{
		"each node gets a replacement of its own": {func(w *world) { w.old(2, "a", "b", "c") }, places{"a": {two}, "b": {two}, "c": {two}}},
		"and none goes to a drifted node, whatever it tolerates": {func(w *world) {
			w.old(1, "a", "b")
			w.pool.Spec.Disruption.Budgets[0].Nodes = "1"
			w.eachPod(func(pod *corev1.Pod) {
				pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			})
		}, places{"a": {one}}},
		"free room is counted once": {func(w *world) {
			w.old(2, "a", "b", "c")
			w.node(w.pool, "fresh", 0)
		}, places{"a": {"fresh", "fresh"}, "b": {"fresh", one}, "c": {two}}},
		"after the pods of a node that is going": {func(w *world) {
			w.old(2, "a")
			w.node(w.pool, "fresh", 0)
			going := w.node(w.pool, "going", 2).Claim
			going.DeletionTimestamp, going.Finalizers = new(metav1.Now()), []string{karpv1.TerminationFinalizer}
		}, places{"a": {"fresh", one}}},
		"a node that is starting is not counted on, and holds nothing up": {func(w *world) {
			w.old(2, "a")
			delete(w.node(w.pool, "starting", 0).Node.Labels, karpv1.NodeInitializedLabelKey)
		}, places{"a": {two}}},
		"a node that cannot go leaves the others theirs": {func(w *world) {
			w.old(1, "a")
			w.eachPod(func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"no": "where"} })
			w.old(2, "b", "c")
		}, places{"b": {two}, "c": {two}}},
		"pods that keep apart stay so": {func(w *world) {
			w.old(1, "a", "b")
			w.node(w.pool, "fresh", 0)
			w.eachPod(func(pod *corev1.Pod) { pod.Spec.Affinity = fleettest.Apart("web", corev1.LabelHostname) })
		}, places{"a": {"fresh"}, "b": {one}}},
		"a pool at its limit replaces like for like, and spills into no other": {func(w *world) {
			w.old(3, "a", "b", "c")
			w.limit("12")
			w.pool.Spec.Weight = new(int32(10))
			w.Pool("other")
		}, places{"a": {"new main for 3"}}},
		"a pool over its limit uses its drifted nodes' room, tainted or not": {func(w *world) {
			w.old(1, "a")
			b := w.node(w.pool, "b", 2)
			b.Drift("AMIDrift")
			b.Node.Spec.Taints = []corev1.Taint{apis.DriftedTaint}
			w.limit("4")
		}, places{"a": {"b"}}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			c.build(w)
			w.Expect(describe(w.open().started(proven).pass())).To(Equal(c.want))
		})
	}
}

func TestAfterAFailedLaunchNoPodIsSqueezedOntoADriftedNode(t *testing.T) {
	w := newWorld(t)
	w.old(1, "a", "b")
	w.pool.Spec.Template.Spec.Requirements[1] = fleettest.In(corev1.LabelInstanceTypeStable, "sold.out")
	w.open().started(func(r *rollout.Record) { r.Failures, r.Failed = 1, r.Started })
	w.Expect(w.pass()).To(BeEmpty())
}

// BenchmarkOnePass has a tenth of 1,000 drifted nodes replaced, with 30 pods each. Upstream needs a pass for each.
func BenchmarkOnePass(b *testing.B) {
	w := newWorld(b)
	w.Fleet = fleettest.Large(1000)
	for _, object := range w.Objects {
		if claim, isClaim := object.(*karpv1.NodeClaim); isClaim {
			fleettest.Machine{Claim: claim}.Drift("AMIDrift")
		}
	}
	stock := w.simulated(nil).methods[2].(*drift).Method
	byPool := lo.GroupBy(w.candidates(stock), func(c *disruption.Candidate) string { return c.NodePool.Name })
	batch := lo.Interleave(lo.Values(byPool)...)[:100]
	for b.Loop() {
		began := time.Now()
		w.Expect(stock.ComputeCommands(w.ctx, map[string]int{batch[0].NodePool.Name: 1}, batch[0])).To(HaveLen(1))
		b.ReportMetric(time.Since(began).Seconds(), "s/upstream's-1")
		began = time.Now()
		w.Expect(simulate(w.ctx, w.Sources.Sources, batch, offDrifted)).To(HaveLen(100))
		b.ReportMetric(time.Since(began).Seconds(), "s/our-100")
	}
}

func TestAReplacementIsTheOneThatUpstreamWouldLaunch(t *testing.T) {
	w := newWorld(t)
	w.old(3, "a", "b", "c")
	daemons := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "logs"}}
	daemons.Spec.Template.Spec = templatetest.Pod("cpu=500m").Spec
	w.Objects = append(w.Objects, daemons)
	commands := w.open().started(proven).pass()
	w.Expect(commands).To(HaveLen(3))
	stock := w.methods[2].(*drift).Method
	for _, command := range commands {
		theirs := lo.Must(stock.ComputeCommands(w.ctx, map[string]int{"main": 1}, command.Candidates...))[0].Replacements[0].ToNodeClaim()
		ours := command.Replacements[0].ToNodeClaim()
		w.Expect(ours.Spec.Requirements).To(ConsistOf(theirs.Spec.Requirements))
		w.Expect(ours.Spec.Resources.Requests.Cpu().MilliValue()).To(Equal(theirs.Spec.Resources.Requests.Cpu().MilliValue()))
		w.Expect(ours.Spec.Resources.Requests.Cpu().MilliValue()).To(BeNumerically(">", 3000), "with the DaemonSet")
		w.Expect(ours.ObjectMeta).To(Equal(theirs.ObjectMeta))
	}
}

func TestAFirstNodeThatCannotGoIsReportedAndPassedOver(t *testing.T) {
	w := newWorld(t)
	w.old(1, "a", "b")
	w.eachPod(func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"no": "where"} })
	w.old(1, "c", "d")
	w.Expect(describe(w.open().started(unproven).pass())).To(Equal(places{"c": {"new main for 1"}}))
	w.Expect(w.published).To(ContainElement(And(HaveField("Reason", events.DisruptionBlocked), HaveField("Message", ContainSubstring("shop/a-0")))))
}
