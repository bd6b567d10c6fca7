package history

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/karpenter/pkg/events"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

// An Eviction is pods that left one node for one reason. Fields may only be added to its JSON.
type Eviction struct {
	// Time is that of the last of them.
	Time time.Time `json:"time"`
	// Pods is empty if only the node's removal is on record, and Node if nothing names it any more.
	Pods []string `json:"pods"`
	Node string   `json:"node,omitempty"`
	// Reason is a removal's, or Kubelet.
	Reason  nodecause.Removal `json:"reason"`
	Message string            `json:"message,omitempty"`
}

// byKubelet is the reason of an eviction that is not for a node's removal.
const byKubelet nodecause.Removal = "Kubelet"

// IsEviction tells whether an event says that a pod was made to leave, by Karpenter or by a kubelet.
func IsEviction(e *corev1.Event) bool {
	return e.InvolvedObject.Kind == "Pod" && (e.Reason == events.Evicted || e.Reason == events.Disrupted)
}

// NodeIn returns the node that a pod's event names, or "". Karpenter's own event of an eviction names none.
func NodeIn(e *corev1.Event) string {
	switch e.Reason {
	case "Scheduled":
		_, node, _ := strings.Cut(e.Message, " to ")
		return node
	case "Killing", events.Evicted:
		return e.Source.Host
	}
	return ""
}

// Evicted returns the evictions in pods' events, one for each pod, the oldest first. nodes has those of pods that still exist.
func Evicted(podEvents []corev1.Event, nodes map[types.UID]string) []Eviction {
	var all []Eviction
	for uid, own := range lo.GroupBy(lo.ToSlicePtr(podEvents), func(e *corev1.Event) types.UID { return e.InvolvedObject.UID }) {
		// Of a pod that was evicted and then deleted by force, the eviction has the reason.
		e := lo.MaxBy(lo.Filter(own, func(e *corev1.Event, _ int) bool { return IsEviction(e) }), func(a, b *corev1.Event) bool { return a.Reason > b.Reason })
		if e == nil {
			continue
		}
		named := lo.Map(own, func(e *corev1.Event, _ int) string { return NodeIn(e) })
		found := Eviction{Time: e.LastTimestamp.UTC(), Pods: []string{e.InvolvedObject.Name}, Node: cmp.Or(nodes[uid], cmp.Or(named...))}
		if reason, byKarpenter := strings.CutPrefix(e.Message, "Evicted pod:"); byKarpenter {
			found.Reason, found.Message = nodecause.RemovalOf(strings.TrimSpace(reason))
		} else if e.Reason == events.Evicted {
			found.Reason, found.Message = byKubelet, Brief(e.Message)
		}
		all = append(all, found)
	}
	slices.SortFunc(all, func(a, b Eviction) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Pods[0], b.Pods[0])) })
	return all
}

// Explain completes evictions with what is known of their nodes, and groups those that are alike, the newest first.
// It adds the removals that moved workload, as in "Deployment shop/web", and whose pods have left no event.
func (h *History) Explain(evictions []Eviction, workload string) []Eviction {
	movers := lo.Filter(h.lives, func(l *Life, _ int) bool { return slices.Contains(l.Moved, workload) })
	all := lo.Map(evictions, func(e Eviction, _ int) Eviction { return h.complete(e, movers) })
	for _, l := range movers {
		if !slices.ContainsFunc(all, func(e Eviction) bool { return e.Node == l.Node || e.Node == "" && l.drainedAt(e.Time) }) {
			all = append(all, Eviction{Time: l.Ended(), Node: l.Node, Reason: l.Removal, Message: l.Detail})
		}
	}
	slices.SortStableFunc(all, func(a, b Eviction) int { return b.Time.Compare(a.Time) })
	return lo.Map(lo.PartitionBy(all, func(e Eviction) [3]string { return [3]string{e.Node, string(e.Reason), e.Message} }), func(alike []Eviction, _ int) Eviction {
		group := alike[0]
		group.Pods = lo.Uniq(lo.FlatMap(alike, func(e Eviction, _ int) []string { return e.Pods }))
		return group
	})
}

// drainedAt allows for times that are cut to the second.
func (l *Life) drainedAt(t time.Time) bool {
	return !t.Before(l.Ended().Add(-time.Second)) && (l.Gone.IsZero() || !t.After(l.Gone.Add(time.Second)))
}

func (h *History) complete(e Eviction, movers []*Life) Eviction {
	if e.Reason == byKubelet {
		return e
	}
	if then := lo.Filter(movers, func(l *Life, _ int) bool { return l.drainedAt(e.Time) }); e.Node == "" && len(then) == 1 {
		e.Node = then[0].Node
	}
	if l := h.Find("", e.Node); l.Removal != "" && (e.Reason == "" || e.Reason == l.Removal) {
		e.Reason, e.Message = l.Removal, cmp.Or(l.Detail, e.Message)
	}
	if e.Reason == "" {
		e.Reason, e.Message = nodecause.RemovedUnknown, "Its node was deleted, and not for consolidation or drift: it expired, was interrupted or repaired, or was deleted by hand."
	}
	return e
}
