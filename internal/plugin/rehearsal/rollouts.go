package rehearsal

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// rollout is a Rollout under way.
type rollout struct {
	Rollout
	// Each pod goes from unmade to made, and out of old when it is dropped.
	dropped, old, unmade, made []*pod
	// behind is emptied once its pods have nodes. Until then, deferred has those that would have been dropped at once.
	behind, deferred []*pod
}

func (w *world) addRollout(of Rollout) {
	known := func(objects []*corev1.Pod) []*pod {
		return lo.Compact(lo.Map(objects, func(object *corev1.Pod, _ int) *pod { return w.pods.byUID[uidOf(object)] }))
	}
	r := &rollout{Rollout: of, dropped: known(of.Dropped), old: known(of.Old)}
	if r.behind = lo.Filter(known(of.Behind), func(p *pod, _ int) bool { return w.hasNoPlace(p) }); len(r.behind) > 0 {
		r.dropped, r.deferred = nil, r.dropped
	}
	for _, object := range of.New {
		// The change names a node for a pod that no scheduler places.
		if object.Spec.NodeName == "" {
			r.unmade = append(r.unmade, w.addPod(object))
		}
	}
	for _, claim := range of.Claims {
		w.storage[client.ObjectKeyFromObject(claim)] = claim
	}
	if of.Passing {
		w.passing = append(w.passing, r)
	} else {
		w.rollouts = append(w.rollouts, r)
	}
}

// advance does what the workload's controller would do now. A pod is taken to be Ready once it has a node.
func (w *world) advance(r *rollout) {
	if slices.ContainsFunc(r.behind, waits) {
		return
	}
	w.drop(r.deferred...)
	if r.behind, r.deferred = nil, nil; len(r.old)+len(r.unmade) == 0 {
		return
	}
	wanted, waiting := len(r.made)+len(r.unmade), len(r.made)-w.available(r)
	spare := lo.CountBy(r.old, runs) + len(r.made) - waiting - (wanted - r.Unavailable)
	r.old = lo.Filter(r.old, func(p *pod, _ int) bool {
		if p.exists && runs(p) {
			if spare--; spare < 0 {
				return true
			}
		}
		w.drop(p)
		return false
	})
	taken := lo.SliceToMap(r.old, func(p *pod) (string, bool) { return p.Name, true })
	r.unmade = slices.DeleteFunc(r.unmade, func(p *pod) bool {
		if taken[p.Name] || r.Ordered && waiting > 0 || len(r.old) > 0 && len(r.old)+len(r.made) >= wanted+r.Surge {
			return false
		}
		r.made, waiting = append(r.made, p), waiting+1
		w.make(p)
		w.takes(usualDrain)
		return true
	})
}

// runs is true of Fargate's pods, and others that have no aim: they get a node that the rehearsal does not see.
func runs(p *pod) bool { return p.node != nil || p.aim == nil }

func waits(p *pod) bool { return p.exists && !runs(p) }

// hasNoPlace is false if another provider's pool, such as EKS Auto Mode's, may launch a node for the pod.
func (w *world) hasNoPlace(p *pod) bool {
	return !runs(p) && (p.barred != "" || len(usable(p.aim.example, w.othersPools)) == 0)
}

// available counts the new pods that have run for long enough, and has the rehearsal wait for the others.
func (w *world) available(r *rollout) int {
	return lo.CountBy(r.made, func(p *pod) bool {
		if p.node == nil || r.MinReady == 0 {
			return runs(p)
		}
		left := p.started.Add(r.MinReady).Sub(w.clock.Now())
		if left > 0 {
			at := w.takes(left)
			w.setAlarm(p.node.group, "available at "+at.String(), at)
		}
		return left <= 0
	})
}

// withHeldBack adds the pods that a rollout never makes, as it waits for one of the stranded.
func (w *world) withHeldBack(stranded []Stranded, r *rollout) []Stranded {
	awaited, stuck := lo.Find(slices.Concat(r.behind, r.made), waits)
	if !stuck {
		return stranded
	}
	unmade := w.strandedAmong(r.unmade, Unmade)
	for i := range unmade {
		unmade[i].Barred = awaited.barred
	}
	if len(r.behind) == 0 {
		return append(stranded, unmade...)
	}
	// A pod that waits stands for its successor too.
	for _, p := range lo.Filter(r.behind, func(p *pod, _ int) bool { return waits(p) }) {
		unmade = slices.DeleteFunc(unmade, func(s Stranded) bool { return s.Pod.Name == p.Name })
		if i := slices.IndexFunc(stranded, func(s Stranded) bool { return s.Pod == p.Pod }); i >= 0 {
			stranded[i].Behind = awaited.Pod
		}
	}
	for i := range unmade {
		unmade[i].Behind = awaited.Pod
	}
	return append(stranded, unmade...)
}

// reachedRecurring is for the world without the change. It tells of each recurring workload whether it can use a pool
// that has been played. The others keep what they have today.
func (w *world) reachedRecurring() []bool {
	return lo.Map(w.passing, func(r *rollout, _ int) bool {
		return slices.ContainsFunc(r.unmade, func(p *pod) bool { return p.aim != nil && w.versionOf(p.aim) > 0 })
	})
}

// keepRecurring leaves out those that are not reached. They are the last of the passing workloads.
func (w *world) keepRecurring(reached []bool) {
	own := len(w.passing) - len(reached)
	w.passing = lo.Filter(w.passing, func(_ *rollout, i int) bool { return i < own || reached[i-own] })
}
