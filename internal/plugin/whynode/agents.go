package whynode

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// An agent is a DaemonSet, as it stands on one node.
type agent struct {
	name     string
	template *corev1.Pod
	// pod is nil if it has none there, and ready is nil unless that pod is Ready.
	pod   *corev1.Pod
	ready *corev1.PodCondition
}

func (c *cluster) agentsOn(ctx context.Context, m *fleetNode) ([]agent, error) {
	sets, err := snapshot.All[appsv1.DaemonSet](ctx, c.Snapshot)
	agents := lo.Map(sets, func(set *appsv1.DaemonSet, _ int) agent {
		a := agent{name: set.Namespace + "/" + set.Name, template: &corev1.Pod{Spec: set.Spec.Template.Spec}}
		a.pod, _ = lo.Find(m.Pods, func(pod *corev1.Pod) bool {
			owner := lo.FromPtr(metav1.GetControllerOf(pod))
			return pod.Namespace == set.Namespace && owner.Kind == "DaemonSet" && owner.Name == set.Name
		})
		for _, condition := range lo.FromPtr(a.pod).Status.Conditions {
			if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
				a.ready = &condition
			}
		}
		return a
	})
	slices.SortFunc(agents, func(a, b agent) int { return strings.Compare(a.name, b.name) })
	return agents, err
}

// commonWords say nothing of whose a taint or a resource is.
var commonWords = []string{"node", "nodes", "io", "com", "sh", "k8s", "kubernetes", "agent", "not", "ready", "aws", "amazon", "amazonaws", "csi", "vpc", "startup", "taint", "gpu"}

func wordsIn(name string) []string {
	return lo.Without(strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }), commonWords...)
}

// namedLike tells whether the DaemonSet's name shares a word with a key, as ebs-csi-node does with ebs.csi.aws.com/agent-not-ready.
func (a agent) namedLike(key string) bool {
	_, name, _ := strings.Cut(a.name, "/")
	return lo.Some(wordsIn(name), wordsIn(key))
}

// readyFor is 0 if it is not Ready.
func (a agent) readyFor(now time.Time) time.Duration {
	if a.ready == nil || a.ready.LastTransitionTime.IsZero() {
		return 0
	}
	return max(now.Sub(a.ready.LastTransitionTime.Time), 0)
}

// standing returns a sentence on how the agent does on the node, and what to do if it is not Ready.
func (a agent) standing(m *fleetNode) (fact, advice string) {
	switch {
	case a.readyFor(m.Now) > 0:
		return fmt.Sprintf("DaemonSet %s has been Ready there for %s.", a.name, duration.HumanDuration(a.readyFor(m.Now))), ""
	case a.ready != nil:
		return fmt.Sprintf("DaemonSet %s is Ready there.", a.name), ""
	case a.pod != nil:
		return fmt.Sprintf("Pod %s of DaemonSet %s is there, and is not Ready.", a.pod.Name, a.name),
			fmt.Sprintf("See why pod %s/%s is not Ready, in its events and its log.", a.pod.Namespace, a.pod.Name)
	}
	for _, taint := range m.Node.Spec.Taints {
		// Kubernetes gives a DaemonSet's pods tolerations for its own taints.
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/") && !podspec.Tolerates(a.template, []corev1.Taint{taint}) {
			return fmt.Sprintf("DaemonSet %s has no pod there, and does not tolerate %s.", a.name, taint.ToString()),
				fmt.Sprintf("Have DaemonSet %s tolerate %s. That restarts its pods.", a.name, taint.ToString())
		}
	}
	for _, key := range slices.Sorted(slices.Values(lo.Keys(a.template.Spec.NodeSelector))) {
		if value := a.template.Spec.NodeSelector[key]; m.Node.Labels[key] != value {
			return fmt.Sprintf("DaemonSet %s has no pod there: it selects %s=%s, which the Node lacks.", a.name, key, value),
				fmt.Sprintf("Give the pool's nodes that label, or widen the selector of DaemonSet %s.", a.name)
		}
	}
	return fmt.Sprintf("DaemonSet %s has no pod there.", a.name), fmt.Sprintf("See whether the node affinity of DaemonSet %s admits this node.", a.name)
}

// standings words the first few of some agents. One that has a pod there speaks for its variants, such as that for Windows.
func standings(m *fleetNode, agents []agent) (facts, advice string) {
	agents = present(agents)
	var all []string
	for _, a := range lo.Slice(agents, 0, 3) {
		fact, own := a.standing(m)
		all, advice = append(all, fact), lo.CoalesceOrEmpty(advice, own)
	}
	return strings.Join(all, " "), advice
}

// present returns those that have a pod on the node, with those that are not Ready first, or all if none has.
func present(agents []agent) []agent {
	ready, unready := lo.FilterReject(lo.Filter(agents, func(a agent, _ int) bool { return a.pod != nil }), func(a agent, _ int) bool { return a.ready != nil })
	return lo.CoalesceSliceOrEmpty(append(unready, ready...), agents)
}
