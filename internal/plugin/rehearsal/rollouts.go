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
}

func (w *world) addRollout(of Rollout) {
	known := func(objects []*corev1.Pod) []*pod {
		return lo.Compact(lo.Map(objects, func(object *corev1.Pod, _ int) *pod { return w.pods.byUID[uidOf(object)] }))
	}
	r := &rollout{Rollout: of, dropped: known(of.Dropped), old: known(of.Old)}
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
	if len(r.old)+len(r.unmade) == 0 {
		return
	}
	// Fargate's pods, and others that have no aim, get a node that the rehearsal does not see.
	runs := func(p *pod) bool { return p.node != nil || p.aim == nil }
	wanted, waiting := len(r.made)+len(r.unmade), len(r.made)-lo.CountBy(r.made, runs)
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
