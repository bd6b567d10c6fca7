package node

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
)

// stageTimeout is how long a node may take to launch, or over a stage of leaving, before that is a fault.
const stageTimeout = 5 * time.Minute

// longestQuote bounds another program's error within a message. The object has all of it.
const longestQuote = 400

// awaiting is the reason that Karpenter gives a condition which it has yet to look at.
const awaiting = "AwaitingReconciliation"

// Startup says what a Starting node waits for.
func Startup(s Subject) []Reason {
	var reasons []Reason
	patience := diagnose.StartupTime(s.Claim.Labels)
	switch {
	case !apis.Holds(s.Claim, karpv1.ConditionTypeLaunched):
		reasons, patience = []Reason{s.launch()}, stageTimeout
	case !apis.Holds(s.Claim, karpv1.ConditionTypeRegistered) || s.Node == nil:
		reasons = []Reason{s.registration()}
	default:
		reasons = s.initialization()
	}
	for i := range reasons {
		reasons[i].Fault = reasons[i].Fault || s.Now.Sub(s.Claim.CreationTimestamp.Time) > patience
	}
	return reasons
}

func (s Subject) launch() Reason {
	launched := Condition(s.Claim, karpv1.ConditionTypeLaunched)
	reason := Reason{Cause: Launch, Source: OfClaim(s.Claim, "status.conditions[Launched]")}
	if launched.Reason == "" || launched.Reason == awaiting {
		reason.Message = fmt.Sprintf("No instance has been launched in the %s since the claim was made, and Karpenter has reported no error.", s.since(s.Claim.CreationTimestamp.Time))
		reason.Fix = "If this lasts, check that the controller is running."
		return reason
	}
	reason.Message, reason.Fault = fmt.Sprintf("The launch fails with %s: %s", launched.Reason, text.Truncate(launched.Message, longestQuote)), true
	reason.Fix = fmt.Sprintf("Remove the cause of that error. Karpenter keeps trying, and gives a claim up after %s.", lifecycle.LaunchTimeout)
	return reason
}

func (s Subject) registration() Reason {
	registered := Condition(s.Claim, karpv1.ConditionTypeRegistered)
	reason := Reason{Cause: Registration, Source: OfClaim(s.Claim, "status.conditions[Registered]")}
	switch {
	case registered.IsTrue():
		reason.Message, reason.Fix = fmt.Sprintf("Its Node, %s, registered and no longer exists.", s.Claim.Status.NodeName), "Delete the NodeClaim, if Karpenter does not."
	case s.Node == nil && !registered.IsFalse():
		reason.Message = fmt.Sprintf("Instance %s was launched %s ago, and its kubelet has not joined the cluster.",
			s.Claim.Status.ProviderID, s.since(Condition(s.Claim, karpv1.ConditionTypeLaunched).LastTransitionTime.Time))
		reason.Fix = "If this lasts, read the instance's console output. The usual causes are the node role's access entry, the route and security groups to the API server, and the user data."
	default:
		reason.Message, reason.Fault = fmt.Sprintf("The Node has joined, and Karpenter has not registered it: %s (%s).", registered.Message, registered.Reason), registered.IsFalse()
	}
	return reason
}

// ephemeralAdvice is by the key of a taint. That of a Node which is not Ready goes with its cause.
var ephemeralAdvice = map[string]string{
	"node.cloudprovider.kubernetes.io/uninitialized": "The cloud controller manager removes it. Check that it runs, and can find the instance by the Node's name and provider ID.",
	corev1.TaintNodeUnreachable:                      "The kubelet has stopped reporting. Read the instance's console output, and check its route to the API server.",
}

// initialization lists all that the node waits for, where the claim's condition has only the first.
func (s Subject) initialization() []Reason {
	var reasons []Reason
	if ready := nodeutils.GetCondition(s.Node, corev1.NodeReady); ready.Status != corev1.ConditionTrue {
		reasons = append(reasons, Reason{Cause: NotReady, Source: diagnose.Source{Kind: "Node", Name: s.Node.Name, Field: "status.conditions[Ready]"},
			Message: "The Node is not Ready: " + cmp.Or(text.Truncate(ready.Message, longestQuote), "its kubelet gives no reason."), Fix: "Check that the network plugin's pod runs there, and read the kubelet's log."})
	}
	for _, taint := range s.Node.Spec.Taints {
		if i := slices.IndexFunc(s.Claim.Spec.StartupTaints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }); i >= 0 {
			reasons = append(reasons, Reason{Cause: StartupTaint, Source: OfClaim(s.Claim, fmt.Sprintf("spec.startupTaints[%d]", i)),
				Message: fmt.Sprintf("The Node still has the startup taint %s.", taint.ToString()),
				Fix:     "Check that the agent which removes it tolerates it, and runs there. Or remove it from the Node.", Cost: "Removed by hand, it lets pods start before that agent is ready."})
		} else if scheduling.IsKnownEphemeralTaint(&taint) {
			reasons = append(reasons, Reason{Cause: StartupTaint, Source: diagnose.Source{Kind: "Node", Name: s.Node.Name, Field: "spec.taints"},
				Message: fmt.Sprintf("The Node still has the taint %s, which Kubernetes or one of its add-ons removes.", taint.ToString()), Fix: ephemeralAdvice[taint.Key]})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Claim.Spec.Resources.Requests)) {
		if wanted, offered := s.Claim.Spec.Resources.Requests[name], s.Node.Status.Allocatable[name]; !wanted.IsZero() && offered.IsZero() {
			reasons = append(reasons, Reason{Cause: Resource, Source: OfClaim(s.Claim, fmt.Sprintf("spec.resources.requests[%s]", name)),
				Message: fmt.Sprintf("The node was launched for %s, and its kubelet offers none yet.", name), Fix: "Check that the device plugin for it selects and tolerates this node."})
		}
	}
	if len(reasons) > 0 {
		return reasons
	}
	return []Reason{{Cause: Unknown, Source: OfClaim(s.Claim, "status.conditions[Initialized]"),
		Message: "The Node looks ready. Karpenter last said: " + Condition(s.Claim, karpv1.ConditionTypeInitialized).Message + "."}}
}
