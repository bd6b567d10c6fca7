package nodetemplate

import (
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// Arrival is a pod that needs a node: it is pending, or its node is being drained and its successor will be.
// It is parsed once, because it is tried against every node of a pool.
type Arrival struct {
	Pod      *corev1.Pod
	volumes  []*corev1.PersistentVolume
	affinity nodeaffinity.RequiredNodeAffinity
	needs    podspec.Needs
}

// NewArrival takes a pod and the volumes that are bound to its claims.
func NewArrival(pod *corev1.Pod, volumes []*corev1.PersistentVolume) Arrival {
	return Arrival{Pod: pod, volumes: volumes, affinity: nodeaffinity.GetRequiredNodeAffinity(pod), needs: podspec.NeedsOf(pod, requestsOf(pod))}
}

// Movable tells whether kube-scheduler will look for a node for the pod, or for its successor once it is evicted.
func Movable(pod *corev1.Pod) bool {
	if pod.Spec.NodeName == "" && (podutils.IsTerminating(pod) || len(pod.Spec.SchedulingGates) > 0) {
		return false
	}
	// An evicted pod is in a terminal phase just before it goes, which can be before it has a successor.
	finished := podutils.IsTerminal(pod) && !podutils.IsTerminating(pod)
	return !finished && !podutils.IsOwnedByDaemonSet(pod) && !podutils.IsOwnedByNode(pod)
}

// Draining tells whether Karpenter is disrupting or terminating the node, or someone else has cordoned it.
func Draining(node *corev1.Node) bool {
	return !node.DeletionTimestamp.IsZero() || Disrupted(node) || node.Spec.Unschedulable && !Cordoned(node)
}

// Disrupted tells whether the node has the taint that Karpenter adds before it evicts any pod.
func Disrupted(node *corev1.Node) bool {
	return indexOfTaint(node.Spec.Taints, taintName(karpv1.DisruptedNoScheduleTaint)) >= 0
}

// Write is a change to a Node, as it bears on pods that are not bound yet.
type Write struct {
	change
	claim *karpv1.NodeClaim
	// Attracted are the DaemonSets that it lets onto the node.
	Attracted []client.ObjectKey
}

// WriteOf describes storing after in place of the subject's Node.
func WriteOf(s Subject, after *corev1.Node) Write {
	w := Write{change: changeOf(s.Node, after), claim: s.Claim}
	for _, d := range daemonsOf(s, boundPods(s)) {
		if _, attracted := d.attraction(s, w.change); attracted {
			w.Attracted = append(w.Attracted, client.ObjectKeyFromObject(d.set))
		}
	}
	return w
}

// AffectsScheduling is false for a write that changes no label and no taint.
func (w Write) AffectsScheduling() bool {
	return !empty(w.keys)
}

// TurnsAway tells whether the pod could have gone to the node, and after the write cannot, or must compete for its
// room with a DaemonSet.
func (w Write) TurnsAway(a Arrival) bool {
	if !w.admits(w.before, a) {
		return false
	}
	placedBy := append(podspec.NeededKeys(a.Pod), podspec.KeysOf(podspec.AntiAffinityTerms(a.Pod))...)
	return len(w.Attracted) > 0 || !w.admits(w.after, a) || lo.Some(placedBy, w.keys.Labels)
}

// admits looks past the taints that a node has only for a moment, as Karpenter does when it counts on a node.
func (w Write) admits(node *corev1.Node, a Arrival) bool {
	if matches, _ := a.affinity.Match(node); !matches || Draining(node) {
		return false
	}
	if Cordoned(node) && cordonTaint.ToleratesPod(a.Pod) != nil {
		return false
	}
	return lo.EveryBy(a.volumes, func(volume *corev1.PersistentVolume) bool { return podspec.Selects(podLike(volume), node) }) &&
		lo.EveryBy(podspec.Untolerated(a.Pod, node.Spec.Taints), func(taint corev1.Taint) bool { return passing(taint, w.claim) })
}

// passing tells a taint that goes by itself from one that stays until someone removes it.
func passing(taint corev1.Taint, claim *karpv1.NodeClaim) bool {
	return scheduling.IsKnownEphemeralTaint(&taint) || inKarpenterDomain(taint.Key) ||
		indexOfTaint(claim.Spec.StartupTaints, taintName(taint)) >= 0
}

// Awaited is a pod that should have its node before a write is made.
type Awaited struct {
	Pod client.ObjectKey
	// Certain means that this node is the one concerned. Otherwise the pod may be going to any other with room.
	Certain bool
}

// Await finds a pod for which the write must wait, or returns nil. Once that pod is bound, [HarmOf] judges it like any other.
func (w Write) Await(s Subject, arrivals []Arrival) *Awaited {
	staying := lo.Reject(boundPods(s), func(pod *corev1.Pod, _ int) bool { return podutils.IsTerminating(pod) })
	free := newRoom(s.Node, staying).Free
	if pod := w.preemptor(arrivals, staying); pod != nil {
		return &Awaited{Pod: client.ObjectKeyFromObject(pod), Certain: true}
	}
	// A node that is starting has yet to report its devices, and was launched for someone.
	starting := !apis.Holds(s.Claim, karpv1.ConditionTypeInitialized)
	var awaited *Awaited
	for _, a := range arrivals {
		certain := starting || a.Pod.Status.NominatedNodeName == s.Node.Name && a.Pod.Spec.NodeName == ""
		switch {
		case certain && w.TurnsAway(a):
			return &Awaited{Pod: client.ObjectKeyFromObject(a.Pod), Certain: true}
		case awaited == nil && a.needs.Lacks(free) == "" && w.TurnsAway(a):
			awaited = &Awaited{Pod: client.ObjectKeyFromObject(a.Pod)}
		}
	}
	return awaited
}

// preemptor finds a pod that the write lets onto the node, where it could take the place of one with a lower priority.
// Without the write it waits for a new node.
func (w Write) preemptor(arrivals []Arrival, staying []*corev1.Pod) *corev1.Pod {
	if len(staying) == 0 {
		return nil
	}
	lowest := lo.Min(lo.Map(staying, func(pod *corev1.Pod, _ int) int32 { return lo.FromPtr(pod.Spec.Priority) }))
	beside := newRoom(w.after, staying)
	for _, a := range arrivals {
		preempts := lo.FromPtr(a.Pod.Spec.Priority) > lowest && lo.FromPtr(a.Pod.Spec.PreemptionPolicy) != corev1.PreemptNever
		if preempts && !w.admits(w.before, a) && w.admits(w.after, a) && !beside.admit(a.Pod, requestsOf(a.Pod), &Harm{}) {
			return a.Pod
		}
	}
	return nil
}

// foresee judges an edit for a claim whose node has yet to register, by the pods that it may have been launched for.
func foresee(s Subject, next record) *Harm {
	node := &corev1.Node{Spec: corev1.NodeSpec{Taints: s.Claim.Spec.Taints}}
	node.Labels = s.Claim.Labels
	w := Write{change: changeOf(node, next.applyTo(s.Claim, node)), claim: s.Claim}
	for _, a := range s.Arrivals {
		if a.needs.Lacks(s.Claim.Status.Allocatable) != "" || !w.admits(node, a) {
			continue
		}
		if harm := unsuited(a.Pod, a.volumes, w.change); harm != nil {
			return harm
		}
	}
	return nil
}
