package whynode

import (
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// surroundings makes the cluster state for one run. The scheduler reads three things from it: the running pods that
// have an anti-affinity, a pod of each DaemonSet, and which nodes are being deleted. It goes through all of the first
// in every run, so it is given only those that could object to a pod that moves.
type surroundings struct {
	avoiders []avoiders
	nodes    map[string]*corev1.Node
	leaving  []*corev1.Node
	sets     []*appsv1.DaemonSet
	// daemonPods holds a pod of each DaemonSet, on no node.
	daemonPods *snapshot.Snapshot
	clock      clock.Clock
}

// avoiders are running pods of one shape, and the selectors of their required anti-affinity.
type avoiders struct {
	pods      []*corev1.Pod
	selectors []labels.Selector
}

func newSurroundings(ctx context.Context, c *cluster) (*surroundings, error) {
	s := &surroundings{nodes: map[string]*corev1.Node{}, clock: c.Clock}
	var avoiding []*corev1.Pod
	for _, m := range lo.Filter(c.fleetNodes, func(m *fleetNode, _ int) bool { return m.state != nil && m.state.Node != nil }) {
		if s.nodes[m.name()] = m.state.Node; m.state.MarkedForDeletion() {
			s.leaving = append(s.leaving, m.state.Node)
		}
		avoiding = append(avoiding, lo.Filter(m.Pods, func(pod *corev1.Pod, _ int) bool { return podutils.HasRequiredPodAntiAffinity(pod) })...)
	}
	for _, alike := range lo.PartitionBy(avoiding, podcause.Shape) {
		s.avoiders = append(s.avoiders, avoiders{alike, lo.Map(podspec.AntiAffinityTerms(alike[0]),
			func(term corev1.PodAffinityTerm, _ int) labels.Selector {
				selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
				return lo.Ternary(err == nil, selector, labels.Everything())
			})})
	}
	var err error
	s.sets, err = snapshot.All[appsv1.DaemonSet](ctx, c.Snapshot)
	s.daemonPods = snapshot.Of(lo.FilterMap(s.sets, func(set *appsv1.DaemonSet, _ int) (client.Object, bool) {
		pod := c.state.GetDaemonSetPod(set)
		if pod != nil {
			pod.Spec.NodeName = ""
		}
		return pod, pod != nil
	})...)
	return s, err
}

func (s *surroundings) stateFor(ctx context.Context, moving []*corev1.Pod) (*state.Cluster, error) {
	cluster := state.NewCluster(s.clock, s.daemonPods, nil)
	var errs []error
	for _, set := range s.sets {
		errs = append(errs, cluster.UpdateDaemonSet(ctx, set))
	}
	objectors := lo.FlatMap(s.avoiders, func(a avoiders, _ int) []*corev1.Pod {
		return lo.Ternary(slices.ContainsFunc(a.selectors, func(selector labels.Selector) bool {
			return slices.ContainsFunc(moving, func(pod *corev1.Pod) bool { return selector.Matches(labels.Set(pod.Labels)) })
		}), a.pods, nil)
	})
	for _, node := range lo.Uniq(append(lo.Map(objectors, func(pod *corev1.Pod, _ int) *corev1.Node { return s.nodes[pod.Spec.NodeName] }), s.leaving...)) {
		errs = append(errs, cluster.UpdateNode(ctx, node))
	}
	for _, pod := range objectors {
		// Its volumes are of no matter here, and would be looked up.
		bare := *pod
		bare.Spec.Volumes = nil
		errs = append(errs, cluster.UpdatePod(ctx, &bare))
	}
	cluster.MarkForDeletion(lo.Map(s.leaving, func(node *corev1.Node, _ int) string { return node.Spec.ProviderID })...)
	return cluster, errors.Join(errs...)
}
