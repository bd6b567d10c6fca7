package whynode_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
)

// daemonSet adds one that has no pod.
func (s *scene) daemonSet(name string, tolerates ...string) *appsv1.DaemonSet {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
	set.Spec.Template.Spec.Tolerations = lo.Map(tolerates, func(key string, _ int) corev1.Toleration {
		return corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists}
	})
	s.Objects = append(s.Objects, set)
	return set
}

func (s *scene) runs(set *appsv1.DaemonSet, ready corev1.ConditionStatus) {
	pod := s.Pod(s.a, set.Name+"-x")
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: set.Name, Controller: new(true)}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready, LastTransitionTime: metav1.NewTime(time.Now().Add(-5 * time.Hour))}}
}

func commandsOf(a whynode.Answer) []string {
	return lo.FlatMap(a.Fixes, func(fix whynode.Fix, _ int) []string { return fix.Commands })
}

func TestANodeThatIsNeverInitialized(t *testing.T) {
	taints := []corev1.Taint{{Key: "vault/not-ready", Effect: corev1.TaintEffectNoSchedule}}
	const untaint = "kubectl taint node a vault/not-ready:NoSchedule-"
	const drop = `kubectl patch nodepool main --type merge -p '{"spec":{"template":{"spec":{"startupTaints":null}}}}'`
	for name, c := range map[string]struct {
		arrange  func(*scene)
		says     string
		commands []string
	}{
		"its agent is Ready": {func(s *scene) { s.runs(s.daemonSet("vault", taints[0].Key), corev1.ConditionTrue) },
			"shop/vault has been Ready there for 5h. No present node of the pool has lost it", []string{drop, untaint, untaint}},
		"it has no agent":        {func(*scene) {}, "No DaemonSet is named like it", []string{drop, untaint, untaint}},
		"its agent is not Ready": {func(s *scene) { s.runs(s.daemonSet("vault", taints[0].Key), corev1.ConditionFalse) }, "See why pod shop/vault-x is not Ready", nil},
		"its agent is kept out":  {func(s *scene) { s.daemonSet("vault") }, "Have DaemonSet shop/vault tolerate vault/not-ready", nil},
		"another node lost it":   {func(s *scene) { s.neighbour().Claim.Spec.StartupTaints = taints }, "1 other node of the pool lost it", []string{untaint}},
		"a device plugin selects other nodes": {func(s *scene) {
			s.a.Node.Spec.Taints, s.a.Claim.Spec.Resources.Requests = nil, templatetest.Resources("nvidia.com/gpu=1")
			s.daemonSet("nvidia-device-plugin").Spec.Template.Spec.NodeSelector = map[string]string{"gpu": "true"}
		}, "it selects gpu=true, which the Node lacks", nil},
		"the network plugin is down": {func(s *scene) {
			s.a.Node.Spec.Taints, s.a.Node.Status.Conditions[0].Status = nil, corev1.ConditionFalse
			s.runs(s.daemonSet("aws-node"), corev1.ConditionFalse)
		}, "See why pod shop/aws-node-x is not Ready", nil},
	} {
		t.Run(name, func(t *testing.T) {
			g, s := NewWithT(t), newScene()
			s.pool.Spec.Template.Spec.StartupTaints, s.a.Claim.Spec.StartupTaints, s.a.Node.Spec.Taints = taints, taints, taints
			s.a.Claim.StatusConditions().SetUnknown(karpv1.ConditionTypeInitialized)
			c.arrange(s)
			a := search(t, s.Fleet, "node/a").Nodes[0]
			g.Expect(a.Summary).To(ContainSubstring("stuck before initialization. Karpenter neither consolidates nor drifts"))
			g.Expect(a.Reasons[0].Message + a.Reasons[0].Fix).To(ContainSubstring(c.says))
			g.Expect(commandsOf(a)).To(HaveExactElements(c.commands))
		})
	}
}

func TestWhyThisPool(t *testing.T) {
	for says, arrange := range map[string]func(own, other *karpv1.NodePool){
		"the name that sorts last, which is main":  func(_, _ *karpv1.NodePool) {},
		"main has the higher weight (5 against 0)": func(own, _ *karpv1.NodePool) { own.Spec.Weight = new(int32(5)) },
		"it has reached its limit of 0 for cpu": func(_, other *karpv1.NodePool) {
			other.Spec.Weight, other.Spec.Limits = new(int32(5)), karpv1.Limits(templatetest.Resources("cpu=0"))
		},
		"it was made after the node": func(_, other *karpv1.NodePool) {
			other.Spec.Weight, other.CreationTimestamp = new(int32(5)), metav1.Now()
		},
	} {
		g, s := NewWithT(t), newScene()
		arrange(s.pool, s.Pool("extra"))
		g.Expect(search(t, s.Fleet, "node/a").Nodes[0].Pool).To(HaveField("Message", ContainSubstring(says)))
		g.Expect(search(t, s.Fleet, "nodepool/extra").NodePool.Unused).To(HaveField("Message", ContainSubstring(says)))
	}
	NewWithT(t).Expect(search(t, newScene().Fleet, "node/a").Nodes[0].Pool).To(BeNil())
}

func TestTwoBudgetsOnOnePodAreOneReason(t *testing.T) {
	g, s := NewWithT(t), newScene()
	s.Pod(s.a, "web-2").Labels["app"] = "web"
	s.Budget("closed", "web", 0)
	s.Budget("open", "web", 1)
	s.a.Claim.DeletionTimestamp, s.a.Claim.Finalizers = new(metav1.Now()), []string{karpv1.TerminationFinalizer}
	a := search(t, s.Fleet, "node/a").Nodes[0]
	g.Expect(a.Reasons).To(ConsistOf(reason(nodecause.PodDisruptionBudget, "spec.selector", "shop/closed and shop/open overlap on pods shop/web")))
	g.Expect(commandsOf(a)).To(ConsistOf("kubectl delete poddisruptionbudget closed -n shop"))
}

func TestAPoolsAnswerHasWhatCheckFindsInItsBudgets(t *testing.T) {
	s := newScene()
	s.pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "1"}, {Nodes: "5"}}
	NewWithT(t).Expect(fmt.Sprint(search(t, s.Fleet, "nodepool/main").Findings)).To(ContainSubstring("budgets[1], of 5, has no effect"))
}
