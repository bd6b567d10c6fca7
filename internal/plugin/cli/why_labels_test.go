package cli

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

func TestWhyAPodForAnEmptyGroupIsStuckUnlessSomethingMayGrowIt(t *testing.T) {
	g := NewWithT(t)
	why := func(age time.Duration, more ...client.Object) result {
		w := newPodWorld()
		w.pool("main", "m5.large")
		pod := w.deploy("app", 1, func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{apis.NodeGroupLabel: "eng"} }, "cpu=1")[0]
		pod.CreationTimestamp = metav1.NewTime(time.Now().Add(-age))
		pod.Status.Conditions[0].LastTransitionTime = pod.CreationTimestamp
		pod.Status.Conditions[0].Message = "0/1 nodes are available: 1 node(s) had untolerated taint(s). no new claims to deallocate, preemption: 0/1"
		w.Objects = append(w.Objects, more...)
		return executeOnce(t, w.reader(), "", "why", "deploy/app", "-n", "shop")
	}
	g.Expect(why(time.Hour)).To(And(HaveField("Code", exitFindings), HaveField("Stdout", And(
		ContainSubstring("eks.amazonaws.com/nodegroup=eng, which no node or NodePool has"), ContainSubstring("karpenter.sh/nodepool")))))
	g.Expect(why(-time.Hour).Code).To(Equal(exitClean))
	g.Expect(why(time.Hour, podEvent("app-5fdf4-0", "cluster-autoscaler", "TriggeredScaleUp", "", time.Minute))).To(
		And(HaveField("Code", exitClean), HaveField("Stdout", ContainSubstring("untolerated taint(s).\n"))))
	autoscaler := &corev1.Pod{Namespace: "kube-system", Name: "aws-cluster-autoscaler-1"}
	bindTo(autoscaler, "other")
	g.Expect(why(time.Hour, autoscaler).Code).To(Equal(exitClean))
	member := &corev1.Node{Name: "member", Labels: map[string]string{apis.NodeGroupLabel: "eng"}, Spec: corev1.NodeSpec{ProviderID: "member"}}
	g.Expect(why(time.Hour, member).Code).To(Equal(exitClean))
}

func TestWhyPutsAnErrorInThePoolsRequirementsNearTheTop(t *testing.T) {
	w := newPodWorld()
	pool := w.Pool("fam")
	w.Pod(w.Node(pool, "one", "m5.large", fleettest.Zones[0]), "web", "cpu=1")
	pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements, fleettest.In("node.kubernetes.io/instance-family", "m5"))
	for _, target := range []string{"node/one", "nodepool/fam"} {
		out := executeOnce(t, w.reader(), "", "why", target).Stdout
		NewWithT(t).Expect(out).To(And(MatchRegexp(`^(.*\n)?.*restricts nothing`), Not(MatchRegexp(`(?s)restricts nothing.*restricts nothing`))), target)
	}
}
