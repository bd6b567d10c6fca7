package fetch_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
	. "github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

func TestOnlyAFreshPodSizesADaemonSetThatCanPreempt(t *testing.T) {
	const stale = "DaemonSet kube-system/agent can preempt pod default/web"
	// The sample is the DaemonSet's pod on the other node, which has the edit. It is a moment old and outranks web.
	type scene struct {
		web, sample *corev1.Pod
		other       *corev1.Node
	}
	age := func(s scene) { s.sample.CreationTimestamp = metav1.NewTime(time.Now().Add(-time.Hour)) }
	for name, c := range map[string]struct {
		arrange func(scene)
		reason  string
	}{
		"made since the edit":    {func(scene) {}, ""},
		"made since, and larger": {func(s scene) { s.sample.Spec.Containers = Pod("cpu=1").Spec.Containers }, "needs 1 of cpu"},
		"made long ago":          {age, stale},
		"made before the edit":   {func(s scene) { s.other.Annotations[karpv1.NodePoolHashAnnotationKey] = "1" }, stale},
		"in another pool":        {func(s scene) { s.other.Labels[karpv1.NodePoolLabelKey] = "twin" }, stale},
		"not bound":              {func(s scene) { s.sample.Spec.NodeName = "" }, stale},
		"old, and outranked":     {func(s scene) { age(s); s.web.Spec.Priority = new(int32(2000)) }, ""},
		"old, and equal":         {func(s scene) { age(s); s.sample.Spec.Priority = new(int32(0)) }, ""},
		"old, and polite":        {func(s scene) { age(s); s.sample.Spec.PreemptionPolicy = new(corev1.PreemptNever) }, ""},
		"old, beside a negative priority": {func(s scene) {
			age(s)
			s.sample.Spec.Priority, s.web.Spec.Priority = new(int32(0)), new(int32(-1))
		}, stale},
		"old, beside a pod that is only planned": {func(s scene) {
			age(s)
			s.sample.Spec.Priority, s.web.Spec.PriorityClassName = new(int32(0)), "spare"
		}, stale},
	} {
		t.Run(name, func(t *testing.T) {
			pool, set := Pool(apis.InPlace), DaemonSet("scan", "yes")
			claim, node := Launch(pool)
			pool.Spec.Template.Labels["scan"] = "yes"
			s := scene{web: Pod("cpu=1500m"), sample: DaemonPod(set, "other", "cpu=100m")}
			_, s.other = Launch(Rehash(pool))
			s.other.Name, s.sample.CreationTimestamp, s.sample.Spec.Priority = "other", metav1.Now(), new(int32(1000))
			c.arrange(s)

			plan, err := fetch.Assess(t.Context(), Cluster(set, s.web, s.sample, s.other), nodetemplate.Subject{Pool: pool, Claim: claim, Node: node})
			g := NewWithT(t)
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(plan.Reason).To(ContainSubstring(c.reason))
			g.Expect(plan.Action).To(lo.Ternary(c.reason == "", Equal(nodetemplate.Edit), Not(Equal(nodetemplate.Edit))), plan.Reason)
		})
	}
}
