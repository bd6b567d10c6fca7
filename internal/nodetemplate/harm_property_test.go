package nodetemplate_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/plumbline/plumbline/internal/nodetemplate"
	. "github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

// randomPod uses the keys and values of randomPool.
func randomPod(random *rand.Rand) *corev1.Pod {
	key := func() string { return fmt.Sprint("k", random.IntN(4)) }
	value := func() string { return []string{"", "x", "y"}[random.IntN(3)] }
	cpu := func() string { return fmt.Sprintf("cpu=%dm", 200*random.IntN(6)) }
	pod := Pod(cpu())
	switch random.IntN(4) {
	case 0:
		pod.Spec.NodeSelector = map[string]string{key(): value()}
	case 1, 2:
		pod.Spec.Affinity = requiring(lo.Times(1+random.IntN(2), func(int) corev1.NodeSelectorRequirement {
			return []corev1.NodeSelectorRequirement{
				in(key(), value(), value()), {Key: key(), Operator: corev1.NodeSelectorOpNotIn, Values: []string{value()}},
				{Key: key(), Operator: corev1.NodeSelectorOpExists}, {Key: key(), Operator: corev1.NodeSelectorOpDoesNotExist},
			}[random.IntN(4)]
		})...)
	}
	for range random.IntN(4) {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, []corev1.Toleration{
			{Operator: corev1.TolerationOpExists}, {Key: key(), Operator: corev1.TolerationOpExists}, {Key: key(), Value: value()},
		}[random.IntN(3)])
	}
	if random.IntN(4) == 0 {
		pod.Spec.InitContainers = []corev1.Container{lo.Ternary(random.IntN(2) == 0, asking(cpu()), sidecar(asking(cpu())))}
	}
	if random.IntN(3) == 0 {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}}
	}
	return pod
}

// The three tests below are made of Kubernetes' own helpers, which the kubelet, the DaemonSet controller and kube-scheduler call.

func admitted(pod *corev1.Pod, node *corev1.Node) bool {
	return lo.Must(nodeaffinity.GetRequiredNodeAffinity(pod).Match(node))
}

func schedulable(pod *corev1.Pod, node *corev1.Node) bool {
	_, barred := schedulinghelper.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations,
		func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }, false)
	return admitted(pod, node) && !barred
}

func allFit(pods []corev1.Pod, node *corev1.Node) bool {
	cpu := lo.SumBy(pods, func(pod corev1.Pod) int64 {
		requests := resourcehelper.PodRequests(&pod, resourcehelper.PodResourcesOptions{})
		return requests.Cpu().MilliValue()
	})
	ports := lo.SumBy(pods, func(pod corev1.Pod) int { return len(pod.Spec.Containers[0].Ports) })
	return cpu <= node.Status.Allocatable.Cpu().MilliValue() && len(pods) <= int(node.Status.Allocatable.Pods().Value()) && ports <= 1
}

// populate fills the node as Kubernetes would, so that all is well before the edit.
func populate(random *rand.Rand, s *nodetemplate.Subject) {
	s.DaemonPod = asWritten
	s.Node.Status.Allocatable = Resources("cpu=2", fmt.Sprint("pods=", 2+random.IntN(4)))
	for i := range 7 {
		pod, set := randomPod(random), &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("set", i), UID: types.UID(fmt.Sprint(i))}}
		pod.Name, set.Spec.Template.Spec = fmt.Sprint("pod", i), pod.Spec
		isDaemon := random.IntN(2) == 0
		pod.OwnerReferences = lo.Ternary(isDaemon, ownedBy(set), nil)
		if schedulable(pod, s.Node) {
			if !allFit(append(slices.Clone(s.Pods), *pod), s.Node) {
				continue
			}
			s.Pods = append(s.Pods, *pod)
		}
		if isDaemon {
			s.DaemonSets = append(s.DaemonSets, *set)
		}
	}
}

// costsAPod plays out a change of the subject's node.
func costsAPod(s nodetemplate.Subject, after *corev1.Node) bool {
	pods := slices.Clone(s.Pods)
	for _, set := range s.DaemonSets {
		next := &corev1.Pod{Spec: set.Spec.Template.Spec}
		switch was, is := schedulable(next, s.Node), schedulable(next, after); {
		case was && !is:
			return true
		case is && !was:
			pods = append(pods, *next)
		}
	}
	return !allFit(pods, after) || slices.ContainsFunc(s.Pods, func(pod corev1.Pod) bool { return !admitted(&pod, after) })
}

func TestAnEditGoesInPlaceExactlyWhenItCostsNoPod(t *testing.T) {
	g, verdicts := NewWithT(t), map[nodetemplate.HarmKind]int{}
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 2))
		s := stamped(launched(randomPool(random)))
		populate(random, &s)
		before := hashOf(s.Claim)
		s.Pool = randomPool(random)
		_, after := Launch(s.Pool)
		after.Status = s.Node.Status

		plan := nodetemplate.Assess(s)
		replaced := plan.Action == nodetemplate.Replace
		g.Expect(replaced).To(Equal(costsAPod(s, after)), "seed %d: %s", seed, plan.Reason)
		verdicts[lo.FromPtr(plan.Harm).Kind]++
		if plan.Harm == nil {
			continue
		}
		// The pods come only after the claim was stamped: the verdict is the same, before and after the withdrawal.
		s.Claim = stamped(nodetemplate.Subject{Pool: s.Pool, Claim: s.Claim, Node: s.Node}).Claim
		g.Expect(nodetemplate.Assess(s).Reason).To(Equal(plan.Reason), "seed %d", seed)
		s.Claim = nodetemplate.Withdraw(s)
		g.Expect(hashOf(s.Claim)).To(Equal(before), "seed %d", seed)
		g.Expect(nodetemplate.Assess(s).Reason).To(Equal(plan.Reason), "seed %d", seed)
	}
	g.Expect(verdicts).To(And(HaveLen(6), HaveEach(BeNumerically(">=", 20))), "harmless, and each kind that these pods can meet")
}

func TestNoRepairCostsAPod(t *testing.T) {
	g, made, held := NewWithT(t), 0, 0
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 3))
		s := stamped(launched(randomPool(random)))
		_, s.Node = Launch(randomPool(random))
		populate(random, &s)
		differences := nodetemplate.Divergence(s)

		safe, withheld := nodetemplate.Repairable(s, differences)
		g.Expect(costsAPod(s, nodetemplate.Restore(s.Node, safe))).To(BeFalse(), "seed %d", seed)
		g.Expect(len(safe) + len(withheld)).To(Equal(len(differences)))
		made, held = made+len(safe), held+len(withheld)
	}
	g.Expect([]int{made, held}).To(HaveEach(BeNumerically(">=", 100)))
}
