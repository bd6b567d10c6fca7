package pod_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

const computeType, nodeGroup = "eks.amazonaws.com/compute-type", "eks.amazonaws.com/nodegroup"

// addAutoPool names a NodeClass that is called as our EC2NodeClass is.
func (w *world) addAutoPool() *karpv1.NodePool {
	pool := w.addPool("auto")
	pool.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "eks.amazonaws.com", Kind: "NodeClass", Name: w.class.Name}
	return pool
}

func (w *world) addOthersNode(labels map[string]string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: named("other"), Spec: corev1.NodeSpec{ProviderID: "other"}}
	node.Labels = lo.Assign(labels, map[string]string{typeKey: "m5.large"})
	w.others = append(w.others, node)
	return node
}

func (w *world) tieTo(node *corev1.Node) {
	w.daemonPod(w.pod)
	w.anyOf(corev1.NodeSelectorRequirement{})
	w.pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0] = corev1.NodeSelectorTerm{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In", Values: []string{node.Name}}}}
}

func TestPodsOfOtherProviders(t *testing.T) {
	type labels = map[string]string
	const none = podcause.CauseNone
	for name, c := range map[string]struct {
		selects  labels
		given    func(*world)
		cause    podcause.Cause
		provider podcause.Provider
		says     string
	}{
		"Auto Mode's pool by name": {labels{karpv1.NodePoolLabelKey: "auto"}, func(w *world) { w.addAutoPool() }, none, podcause.ProviderAutoMode, "NodePool auto of EKS Auto Mode"},
		"without its toleration":   {labels{karpv1.NodePoolLabelKey: "auto"}, func(w *world) { taint(w.addAutoPool(), "auto") }, none, podcause.ProviderAutoMode, "do not suit"},
		"by Auto Mode's own label": {labels{"eks.amazonaws.com/instance-family": "m5"}, func(w *world) { w.addAutoPool() }, none, podcause.ProviderAutoMode, "Auto Mode"},
		"by its pool's label":      {labels{"team": "a"}, func(w *world) { w.addAutoPool().Spec.Template.Labels = labels{"team": "a"} }, none, podcause.ProviderAutoMode, "Auto Mode"},
		"by a storage class": {nil, func(w *world) {
			_, class := w.addUnboundClaim(storagev1.VolumeBindingWaitForFirstConsumer)
			class.AllowedTopologies = []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: computeType, Values: []string{"auto"}}}}}
		}, none, podcause.ProviderAutoMode, "Auto Mode"},
		"when ours are tainted":    {nil, func(w *world) { taint(w.pools[0], "a"); w.addAutoPool() }, none, podcause.ProviderAutoMode, "Auto Mode"},
		"but not for a GPU":        {nil, func(w *world) { taint(w.pools[0], "a"); w.addAutoPool(); w.request("nvidia.com/gpu", "1") }, podcause.CauseTaint, "", "NodePool default"},
		"nor by Karpenter's label": {labels{"karpenter.k8s.aws/instance-family": "m5"}, func(w *world) { taint(w.pools[0], "a"); w.addAutoPool() }, podcause.CauseTaint, "", "NodePool default"},
		"nor when ours suits":      {nil, func(w *world) { w.addAutoPool(); w.request("cpu", "5000") }, podcause.CauseResources, "", "cpu"},
		"no pool that suits":       {labels{"team": "a"}, func(w *world) { w.pools = nil; w.addAutoPool() }, podcause.CauseNodePoolNotReady, "", "Karpenter has no NodePool"},
		"Auto Mode's claim is not ours to wait for": {nil, func(w *world) {
			node, claim := w.launch(time.Hour)
			node.Spec.ProviderID, node.Status, claim.Spec.NodeClassRef = "another", corev1.NodeStatus{}, w.addAutoPool().Spec.Template.Spec.NodeClassRef
		}, none, "", "NodePool default can launch"},
		"Fargate":                 {nil, func(w *world) { w.pod.Spec.SchedulerName = "fargate-scheduler" }, none, podcause.ProviderFargate, "Fargate"},
		"Fargate with no profile": {labels{computeType: "fargate"}, func(*world) {}, none, podcause.ProviderFargate, "No Fargate profile"},
		"a group with no nodes":   {labels{nodeGroup: "batch"}, func(*world) {}, none, podcause.ProviderNodeGroup, "select by karpenter.sh/nodepool"},
		"a group by its label":    {labels{"role": "db"}, func(w *world) { w.addOthersNode(labels{nodeGroup: "db", "role": "db"}) }, none, podcause.ProviderNodeGroup, "node group db"},
		"a group's label on our pool": {labels{nodeGroup: "db"}, func(w *world) {
			w.pools[0].Spec.Template.Labels = labels{nodeGroup: "db"}
			taint(w.pools[0], "a")
		}, podcause.CauseTaint, "", "NodePool default"},
		"a group or our pool": {nil, func(w *world) {
			w.anyOf(corev1.NodeSelectorRequirement{Key: nodeGroup, Operator: "Exists"}, corev1.NodeSelectorRequirement{Key: karpv1.NodePoolLabelKey, Operator: "Exists"})
		}, none, "", "NodePool default can launch"},
		"a type that only a group has": {labels{typeKey: "m5.large"}, func(w *world) {
			w.require(isIn(typeKey, "c5.large"))
			w.addOthersNode(labels{nodeGroup: "db"})
		}, podcause.CauseSelector, "", "m5.large"},
		"a DaemonSet on a full node of Auto Mode": {nil, func(w *world) {
			w.addDaemonSet("logs")
			w.tieTo(w.addOthersNode(labels{karpv1.NodePoolLabelKey: w.addAutoPool().Name}))
		}, podcause.CauseDaemonSet, podcause.ProviderAutoMode, "is full"},
	} {
		t.Run(name, func(t *testing.T) {
			g, w := NewWithT(t), newWorld()
			w.pod.Spec.NodeSelector = c.selects
			c.given(w)
			e := w.explain(t)
			g.Expect(e).To(And(HaveField("Cause", c.cause), HaveField("Provider", c.provider), HaveField("NodePool", Not(Equal("auto")))), e.Message())
			expectWords(g, e, []string{c.says}, []string{"nodeClassRef"})
		})
	}
}

func TestADaemonSetOnFargateExcludesItInEachTerm(t *testing.T) {
	g, w := NewWithT(t), newWorld()
	w.anyOf(corev1.NodeSelectorRequirement{Key: "a", Operator: "Exists"}, corev1.NodeSelectorRequirement{Key: "b", Operator: "Exists"})
	w.addDaemonSet("logs").Affinity = w.pod.Spec.Affinity.DeepCopy()
	w.tieTo(w.addOthersNode(map[string]string{computeType: "fargate"}))
	e := w.explain(t)
	g.Expect(e.Fixes).To(HaveLen(1))
	affinity := w.patched(e.Fixes[0]).others[0].(*appsv1.DaemonSet).Spec.Template.Spec.Affinity.NodeAffinity
	g.Expect(affinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms).To(And(HaveLen(2), HaveEach(HaveField("MatchExpressions",
		And(HaveLen(2), ContainElement(corev1.NodeSelectorRequirement{Key: computeType, Operator: "NotIn", Values: []string{"fargate"}}))))))
}

func TestKarpentersOwnReplicaKeepsItsAffinity(t *testing.T) {
	g, w := NewWithT(t), newWorld()
	w.anyOf(corev1.NodeSelectorRequirement{Key: karpv1.NodePoolLabelKey, Operator: "DoesNotExist"})
	w.affinity().PodAntiAffinity = apartFrom("app")
	g.Expect(w.explain(t)).To(And(HaveField("Cause", podcause.CauseNone), HaveField("Fixes",
		HaveExactElements(HaveField("Text", ContainSubstring("node group")), HaveField("Text", ContainSubstring("fewer replicas"))))))
}

func TestWindowsTakesLonger(t *testing.T) {
	windows := func(age time.Duration, startupTaints ...corev1.Taint) func(*world) {
		return func(w *world) {
			startingNode(age, startupTaints...)(w)
			for _, object := range w.others {
				object.GetLabels()[corev1.LabelOSStable] = "windows"
			}
		}
	}
	runObserved(t, map[string]observedCase{
		"six minutes":                 {given: windows(6 * time.Minute), cause: podcause.CauseNone},
		"a startup taint after six":   {given: windows(6*time.Minute, cilium), cause: podcause.CauseNone},
		"a startup taint after 11":    {given: windows(11*time.Minute, cilium), cause: podcause.CauseNodeNotReady},
		"not usable after 21 minutes": {given: windows(21 * time.Minute), cause: podcause.CauseNodeNotReady},
	})
}
