package pod

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/plumbline/plumbline/internal/diagnose"
)

// How long things take when nothing is wrong. Before then there is no verdict on them.
const (
	// firstLook is how long a new pool or class is given even if its status already shows a fault: what it refers to
	// may be applied just after it.
	firstLook = 6 * time.Second
	// settling is how long controllers take to act on a new object.
	settling = 15 * time.Second
	// bindingPatience is how long kube-scheduler may take to use a node that suits a pod.
	bindingPatience = 30 * time.Second
	// agentPatience is how long a DaemonSet's pod may take to start and do its work, such as removing a startup taint.
	agentPatience = 2 * time.Minute
	// windowsAgentPatience is the same on Windows, where an image has gigabytes.
	windowsAgentPatience = 10 * time.Minute
)

func agentPatienceOn(node *state.StateNode) time.Duration {
	if diagnose.IsWindows(node.Labels()) {
		return windowsAgentPatience
	}
	return agentPatience
}

// since returns the time since the latest of some moments.
func (e *Explainer) since(moments ...metav1.Time) time.Duration {
	return e.cluster.Clock.Since(lo.MaxBy(moments, func(a, b metav1.Time) bool { return a.After(b.Time) }).Time)
}

func tooEarly(nodePool, format string, args ...any) Explanation {
	return Explanation{Cause: CauseNone, NodePool: nodePool, TooEarly: true, Summary: "It is too early to say: " + fmt.Sprintf(format, args...) + "."}
}

// isSettling reports whether a pool is not Ready merely because it, or its class, has only just been made.
func (e *Explainer) isSettling(p *pool) bool {
	if p.ready() || !p.DeletionTimestamp.IsZero() {
		return false
	}
	if p.class == nil {
		return e.since(p.CreationTimestamp) < settling
	}
	faulty := p.userDataFault() != nil || slices.ContainsFunc(p.class.Status.Conditions, func(c status.Condition) bool { return c.IsFalse() })
	return e.since(p.CreationTimestamp, p.class.CreationTimestamp) < lo.Ternary(faulty, firstLook, settling)
}

// refusal returns kube-scheduler's message, and how long it has refused the pod. That is zero if it is not known.
func (q *inquiry) refusal() (string, time.Duration) {
	for _, c := range q.pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status != corev1.ConditionTrue && !c.LastTransitionTime.IsZero() {
			// What follows is about preemption, and repeats the count of nodes.
			message, _, _ := strings.Cut(c.Message, " preemption: ")
			return quoted(message), q.since(c.LastTransitionTime)
		}
	}
	return "", 0
}

// readyFor is zero for a node that is not Ready.
func (e *Explainer) readyFor(node *corev1.Node) time.Duration {
	ready := nodeutils.GetCondition(node, corev1.NodeReady)
	return lo.Ternary(ready.Status == corev1.ConditionTrue, e.since(node.CreationTimestamp, ready.LastTransitionTime), 0)
}
