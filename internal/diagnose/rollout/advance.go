package rollout

import (
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
)

const (
	// handover is how long Karpenter may take to start a command, and to create its replacements.
	handover = 15 * time.Second
	// stuckAfter is how long a step may go without losing a pod.
	stuckAfter = 15 * time.Minute
	// notReadyTime outlasts the moments for which any edit of a class makes its pools not Ready. The roll waits meanwhile.
	notReadyTime = time.Minute
)

// Advance returns the record as the facts make it, or nil if the pool has no roll. It does not change last, which may be nil.
func Advance(last *Record, f Facts) *Record {
	if last.HaltedBy(RecordUnreadable) {
		return last
	}
	r := &Record{Version: Version, Revision: f.Revision, Started: f.Now}
	switch {
	case last == nil:
	case last.Revision != f.Revision:
		r.Steps, r.Zone, r.Moved, r.Damage = last.Steps, last.Zone, last.Moved, last.damage()
	default:
		*r = *last
	}
	r.followSteps(f)
	podTrouble := r.followWorkloads(f)
	r.judge(f, podTrouble)
	r.Proven = r.Halt == nil && (r.Proven || r.proves(f))
	r.Workloads = lo.Reject(r.Workloads, func(w Workload, _ int) bool { return w.settled() && f.Now.Sub(w.Left) > watchTime })
	if r.over(f) {
		return nil
	}
	return r
}

// over tells whether nothing is left to replace, or to wait for.
func (r *Record) over(f Facts) bool {
	if slices.ContainsFunc(f.Claims, Outdated) || len(r.Steps) > 0 || len(r.awaited()) > 0 {
		return false
	}
	// After a revert, there may be a moment at which the good nodes have ceased to be drifted and the broken ones have yet to be.
	return r.Damage == nil || f.Now.Sub(r.Started) > linger
}

// damage returns what the next revision inherits.
func (r *Record) damage() *Damage {
	owners := lo.Map(r.awaited(), func(w Workload, _ int) Owner { return w.Owner })
	switch {
	case r.Damage != nil && !r.Proven:
		return &Damage{Since: r.Damage.Since, Owners: lo.Union(r.Damage.Owners, owners)}
	case len(owners) > 0:
		return &Damage{Since: r.Started, Owners: owners}
	}
	return nil
}

// Begin returns the record with a step for each of the claims. It must be stored before their commands start.
func (r *Record) Begin(f Facts, mode apis.RolloutMode, claims ...*karpv1.NodeClaim) *Record {
	next := *r
	next.Steps, next.Workloads, next.Moved = slices.Clone(r.Steps), slices.Clone(r.Workloads), f.Now
	for _, claim := range claims {
		pods := f.toMove(claim)
		next.Steps = append(next.Steps, Step{Claim: claim.Name, Began: f.Now, Pods: len(pods)})
		next.watch(f, pods)
		if mode == apis.ByZone {
			next.enter(f, claim)
		}
	}
	return &next
}

// followSteps ends the steps whose node is gone, or whose command Karpenter has given up.
func (r *Record) followSteps(f Facts) {
	var left []Step
	for _, step := range r.Steps {
		claim := f.claim(step.Claim)
		switch {
		case claim == nil || apis.Holds(claim, karpv1.ConditionTypeInstanceTerminating):
			r.Moved = f.Now
			if !r.inherited(step) {
				r.Replaced, r.Failures, r.Drained = r.Replaced+1, 0, r.Drained || step.Pods > 0
			}
		case claim.DeletionTimestamp != nil:
			r.Drained = r.Drained || step.Pods > 0 && !r.inherited(step)
			left = append(left, draining(f, step, claim))
		case f.Queued(claim) || f.Now.Sub(step.Began) < handover || r.awaitsReplacement(f, step):
			left = append(left, step)
		default:
			r.giveUp(f, step)
		}
	}
	r.Steps = left
}

// inherited tells whether a step began under an earlier revision.
func (r *Record) inherited(step Step) bool { return !step.Began.After(r.Started) }

func draining(f Facts, step Step, claim *karpv1.NodeClaim) Step {
	last := lo.Latest(step.Progressed, claim.DeletionTimestamp.Time)
	// Progress is noted once a minute at most, to spare the API server.
	if f.Now.Sub(last) >= time.Minute {
		if pods := len(f.toMove(claim)); pods < step.Pods {
			step.Pods, step.Progressed, last = pods, f.Now, f.Now
		}
	}
	step.Stuck = f.Now.Sub(last) > stuckAfter
	return step
}

// replacementsOf returns the claims that were made along with a step. Karpenter does not store which are its own.
func replacementsOf(f Facts, step Step) []*karpv1.NodeClaim {
	return lo.Filter(f.current(), func(claim *karpv1.NodeClaim, _ int) bool {
		after := claim.CreationTimestamp.Sub(step.Began)
		return after >= -clockSkew && after <= handover
	})
}

// awaitsReplacement keeps a command that a restart has lost from being given a second replacement.
func (r *Record) awaitsReplacement(f Facts, step Step) bool {
	return f.Now.Sub(step.Began) < stuckAfter && !lo.EveryBy(replacementsOf(f, step), initialized)
}

// giveUp counts a failure, but only one for steps that were under way together, and none for a step that was called off.
func (r *Record) giveUp(f Facts, step Step) {
	r.Moved = f.Now
	if r.inherited(step) || r.HaltedBy(PodsNotReady) || step.Began.Before(r.Failed) || slices.ContainsFunc(replacementsOf(f, step), initialized) {
		return
	}
	r.Failures, r.Failed = r.Failures+1, f.Now
}

// ToCallOff returns the claims whose commands must not go on to drain them, as the new nodes are broken or outdated.
func (r *Record) ToCallOff(f Facts) (claims []*karpv1.NodeClaim) {
	for _, step := range r.Steps {
		if claim := f.claim(step.Claim); claim != nil && claim.DeletionTimestamp == nil && (r.HaltedBy(PodsNotReady) || r.inherited(step)) {
			claims = append(claims, claim)
		}
	}
	return claims
}

// judge sets, keeps or lifts the halt.
func (r *Record) judge(f Facts, podTrouble string) {
	if podTrouble != "" {
		r.halt(f, PodsNotReady, podTrouble)
		return
	}
	// A pod that fails and is made again looks like a slow starter for a while. That is no recovery.
	if r.HaltedBy(PodsNotReady) && len(r.awaited()) > 0 {
		return
	}
	if r.HaltedBy(NodesNotStarting) && startedSince(f, r.Halt.Since) {
		r.Halt, r.Failures = nil, 0
	}
	switch trouble := r.nodeTrouble(f); {
	case trouble != "":
		r.halt(f, NodesNotStarting, trouble)
	case r.HaltedBy(NodesNotStarting):
		// The claim that failed is gone, which mends nothing.
	case f.NotReady != "" && f.Now.Sub(lo.Latest(f.NotReadySince, r.Started)) > notReadyTime:
		r.halt(f, PoolNotReady, "The pool is not Ready, so it can launch no node: "+detail(f.NotReady)+".")
	default:
		r.Halt = nil
	}
}

// halt keeps the first evidence of a cause, since a crashing pod's state changes all the time.
func (r *Record) halt(f Facts, cause Cause, evidence string) {
	if !r.HaltedBy(cause) {
		r.Halt = &Halt{Cause: cause, Since: f.Now, Evidence: evidence}
	}
}

// proves tells whether the new nodes are shown to work: all that was moved is back, none is doubted, and some of it is on one of them.
// Where no workload could be watched, as in a pool of bare pods, any pod will do but a DaemonSet's.
func (r *Record) proves(f Facts) bool {
	if !r.Drained || !r.atRest() || slices.ContainsFunc(r.Workloads, func(w Workload) bool { return w.Doubted }) {
		return false
	}
	witness := func(pod *corev1.Pod) bool {
		if !podutils.IsReschedulable(pod) || !steady(pod, f.Now) {
			return false
		}
		owner, _ := OwnerOf(pod)
		return len(r.Workloads) == 0 || slices.ContainsFunc(r.Workloads, func(w Workload) bool { return w.Owner == owner && w.succeededBy(pod) })
	}
	return slices.ContainsFunc(f.newClaims(r.Started), func(claim *karpv1.NodeClaim) bool {
		return initialized(claim) && slices.ContainsFunc(f.PodsOn(claim.Status.NodeName), witness)
	})
}
