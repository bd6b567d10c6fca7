package rollout

// This file counts a workload's pods, by their state and by the kind of node that they are on.

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
)

// places has the names of the pool's nodes that have a step, that have drifted, and that are new.
type places struct{ going, drifted, fresh sets.Set[string] }

func (r *Record) places(f Facts) places {
	p := places{sets.New[string](), sets.New[string](), sets.New[string]()}
	for _, step := range r.Steps {
		p.going.Insert(f.claim(step.Claim).Status.NodeName)
	}
	for _, claim := range f.Claims {
		if Outdated(claim) {
			p.drifted.Insert(claim.Status.NodeName)
		}
	}
	for _, claim := range f.newClaims(r.Started) {
		p.fresh.Insert(claim.Status.NodeName)
	}
	// A claim may have no node yet, and so may a pod.
	return places{p.going.Delete(""), p.drifted.Delete(""), p.fresh.Delete("")}
}

// A census counts a workload's pods.
type census struct {
	// active have neither ended nor been evicted. Of those, staying are on a node that is going, and ready
	// are Ready. A Job's successor that has done its work is as good as Ready.
	active, ready, staying int
	// stopping are evicted, but still on such a node.
	stopping int
	// starting are the successors that are not yet steadily Ready, oldest first. Of those, onNew are on a new node,
	// and unbound are on none.
	starting, onNew, unbound []*corev1.Pod
	// works is true if a pod is steadily Ready on a new node, and exposed if the roll has yet to move one.
	works, exposed bool
}

func (w Workload) count(f Facts, at places) (c census) {
	for _, pod := range f.PodsOf(w.Owner) {
		there := at.going.Has(pod.Spec.NodeName)
		done := pod.Status.Phase == corev1.PodSucceeded && pod.DeletionTimestamp == nil && w.succeededBy(pod) && w.Kind == "Job"
		if done {
			c.ready++
		}
		if at.fresh.Has(pod.Spec.NodeName) && (done || steady(pod, f.Now)) {
			c.works = true
		}
		if !podutils.IsActive(pod) {
			if there && !podutils.IsTerminal(pod) {
				c.stopping++
			}
			continue
		}
		c.active++
		c.exposed = c.exposed || at.drifted.Has(pod.Spec.NodeName)
		if there {
			c.staying++
		}
		if w.succeededBy(pod) && !steady(pod, f.Now) {
			c.starting = append(c.starting, pod)
		} else if ready(pod) {
			c.ready++
		}
	}
	c.sortStarting(at)
	return c
}

func (c *census) sortStarting(at places) {
	slices.SortFunc(c.starting, func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	for _, pod := range c.starting {
		if pod.Spec.NodeName == "" {
			c.unbound = append(c.unbound, pod)
		} else if at.fresh.Has(pod.Spec.NodeName) {
			c.onNew = append(c.onNew, pod)
		}
	}
}
