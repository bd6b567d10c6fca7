package pod_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	clocktesting "k8s.io/utils/clock/testing"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

func numbered(prefix string, n int) []string {
	return lo.Times(n, func(i int) string { return fmt.Sprint(prefix, i) })
}

func anyValue(key string, values ...string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
}

func termsOf(key string, n int) []corev1.NodeSelectorTerm {
	return lo.Map(numbered("v", n), func(value string, _ int) corev1.NodeSelectorTerm {
		return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{anyValue(key, value)}}
	})
}

func (w *world) addVolumeWith(name string, terms []corev1.NodeSelectorTerm) {
	w.addVolume(name, zoneA)
	w.others[len(w.others)-2].(*corev1.PersistentVolume).Spec.NodeAffinity.Required.NodeSelectorTerms = terms
}

func TestWhatIsTooLargeIsRefusedByName(t *testing.T) {
	for says, given := range map[string]func(*world){
		"Pod app has 20000 values, and the limit is 2000": func(w *world) { w.anyOf(anyValue(typeKey, numbered("m", 20_000)...)) },
		"Pod app has 201 nodeSelectorTerms, and the limit is 200": func(w *world) {
			w.affinity().NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: termsOf("team", 201)}
		},
		"Pod app has 201 tolerations": func(w *world) { w.pod.Spec.Tolerations = make([]corev1.Toleration, 201) },
		"Pod app has 201 containers":  func(w *world) { w.pod.Spec.Containers = make([]corev1.Container, 201) },
		"Pod app has 201 topologySpreadConstraints": func(w *world) {
			w.pod.Spec.TopologySpreadConstraints = make([]corev1.TopologySpreadConstraint, 201)
		},
		"Pod app has 201 nodeSelector": func(w *world) {
			w.pod.Spec.NodeSelector = lo.SliceToMap(numbered("key", 201), func(key string) (string, string) { return key, "x" })
		},
		"Pod app has 1681 pairs of a zone name and a zone ID": func(w *world) {
			w.anyOf(anyValue(zoneKey, numbered("zone", 40)...))
			w.require(isIn(zoneIDKey, numbered("id", 40)...))
		},
		"NodePool default has 2001 values":                   func(w *world) { w.require(isIn("team", numbered("v", 2001)...)) },
		"PersistentVolume pv-data has 201 nodeSelectorTerms": func(w *world) { w.addVolumeWith("data", termsOf(zoneKey, 201)) },
		"Pod app has 256 combinations of its volumes' terms": func(w *world) {
			for _, name := range numbered("data", 9) {
				w.addVolumeWith(name, termsOf(name, 2))
			}
		},
		"DaemonSet agent has 202 tolerations": func(w *world) {
			spec := w.addDaemonSet("agent")
			spec.Tolerations = append(spec.Tolerations, make([]corev1.Toleration, 201)...)
		},
	} {
		t.Run(says, func(t *testing.T) {
			g, w := NewWithT(t), newWorld()
			given(w)
			w.verdict.Failure = "its own words"
			ctx, _, cluster := w.cluster(t)
			explainer := lo.Must(podcause.New(ctx, cluster))
			g.Expect(explainer.Explain(ctx, w.pod, w.verdict)).To(And(HaveField("Cause", podcause.CauseUnknown),
				HaveField("Message()", And(ContainSubstring(says), ContainSubstring("its own words"))), HaveField("Unexamined", true)))
			g.Expect(explainer.Funnels(ctx, w.pod)).To(BeEmpty())
		})
	}
}

func TestAListAtTheLimitGetsItsAnswer(t *testing.T) {
	w := newWorld()
	w.anyOf(anyValue(typeKey, append(numbered("x", 1999), "m5.larg")...))
	NewWithT(t).Expect(w.explain(t)).To(And(HaveField("Cause", podcause.CauseSelector), HaveField("Message()", ContainSubstring(`Change "m5.larg" to m5.large`))))
}

func TestOneBadObjectCostsOnlyItsOwnAnswer(t *testing.T) {
	for name, spoil := range map[string]func(*world){
		"another team's pool": func(w *world) { taint(w.addPool("other", isIn("team", numbered("v", 20_000)...)), "other") },
		"another pool's DaemonSet": func(w *world) {
			spec := w.addDaemonSet("agent")
			spec.NodeSelector, spec.Tolerations = map[string]string{"team": "other"}, make([]corev1.Toleration, 201)
		},
		"a huge pending pod": func(w *world) {
			huge := newPod("huge")
			huge.Spec.Tolerations = make([]corev1.Toleration, 201)
			w.others = append(w.others, huge)
		},
		"a pending pod whose volume is gone": func(w *world) {
			w.addVolume("data", zoneA)
			lost := newPod("lost")
			lost.Spec.Volumes, w.pod.Spec.Volumes = w.pod.Spec.Volumes, nil
			w.others = append(w.others[1:], lost)
		},
	} {
		w := newWorld()
		spoil(w)
		w.pools[0].Spec.Limits, w.verdict.Failure = karpv1.Limits(quantities("cpu", "2")), "exceeds limits"
		w.request("cpu", "1200m")
		rival := w.pod.DeepCopy()
		rival.Name, rival.UID = "rival", "rival"
		w.others = append(w.others, rival)
		NewWithT(t).Expect(w.explain(t).Cause).To(Equal(podcause.CauseContention), name)
	}
}

func TestNoWorkStartsAfterTheDeadline(t *testing.T) {
	g, w := NewWithT(t), newWorld()
	for _, name := range numbered("pool", 5) {
		w.addPool(name)
	}
	w.request("cpu", "4321")
	ctx, _, cluster := w.cluster(t)
	var fetched int
	var meanwhile func()
	cluster.InstanceTypes = func(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
		fetched++
		meanwhile()
		return w.GetInstanceTypes(ctx, pool)
	}

	ending, end := context.WithCancel(ctx)
	meanwhile = end
	_, err := lo.Must(podcause.New(ctx, cluster)).Explain(ending, w.pod, w.verdict)
	g.Expect(err).To(MatchError(context.Canceled))
	g.Expect(fetched).To(Equal(1))

	// A caller with no deadline gets the engine's, and can go on to the next pod.
	fetched, meanwhile = 0, func() { cluster.Clock.(*clocktesting.FakeClock).Step(time.Minute) }
	explainer := lo.Must(podcause.New(ctx, cluster))
	g.Expect(explainer.Explain(ctx, w.pod, w.verdict)).To(HaveField("Summary", ContainSubstring("took over 30s")))
	g.Expect(fetched).To(Equal(1))
	meanwhile = func() {}
	g.Expect(explainer.Explain(ctx, w.pod, w.verdict)).To(HaveField("Cause", podcause.CauseResources))
}
