package whypod

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/text"
)

// This file sorts pods into groups that have one answer, and shares the time out among those.

const (
	// searchTime bounds the searches of a run. Past it, a group is answered from its events.
	searchTime = 20 * time.Second
	// tableTime bounds the tables of pools.
	tableTime = 5 * time.Second
)

// groups keeps the order of the pods, but works on the largest groups first.
func (v *investigation) groups(ctx context.Context, pods []*corev1.Pod) ([]Group, error) {
	partition := v.partition(pods)
	slices.SortStableFunc(partition, func(a, b []*corev1.Pod) int { return len(b) - len(a) })
	groups, err := v.search(ctx, partition)
	if err != nil {
		return nil, err
	}
	groups = mergeAlike(groups)
	slices.SortStableFunc(groups, func(a, b Group) int { return len(b.Pods) - len(a.Pods) })
	if v.Brief == 0 && v.explainer != nil {
		if err := v.review(ctx, lo.ToSlicePtr(groups)); err != nil {
			return nil, err
		}
		if err := v.addTables(ctx, lo.ToSlicePtr(groups)); err != nil {
			return nil, err
		}
	}
	place := map[*corev1.Pod]int{}
	for i, pod := range pods {
		place[pod] = i
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return place[a.pods[0]] - place[b.pods[0]] })
	return groups, nil
}

func (v *investigation) search(ctx context.Context, partition [][]*corev1.Pod) (groups []Group, _ error) {
	var deadline time.Time
	for i, alike := range partition {
		if v.Brief > 0 && i == v.Brief {
			return append(groups, v.fromEvents(slices.Concat(partition[i:]...))...), nil
		}
		if v.Brief == 0 && i > 1 && time.Now().After(deadline) {
			rest := v.fromEvents(slices.Concat(partition[i:]...))
			v.unread = append(v.unread, fmt.Sprintf("more than events say of the smallest %s, for lack of time. Name one to have it searched, as in: %s", text.Count(len(rest), "group"), rest[0].Command()))
			return append(groups, rest...), nil
		}
		v.progress("Explaining pods: %d of %d workloads", i, len(partition))
		group, err := v.group(ctx, alike)
		if snapshot.IsReadFailure(err) {
			return nil, err
		}
		// A bad object costs only the answers that rest on it.
		if err != nil {
			unknown := podcause.Unknown(podcause.Observed{Failure: v.failure(alike[0])})
			unknown.Summary += fmt.Sprintf(" The search failed while %s.", text.Truncate(err.Error(), podcause.MostQuoted))
			group = newGroup(alike, unknown)
		}
		// The first search has read the cluster, which takes as long as it takes.
		if groups = append(groups, group); i == 0 {
			deadline = time.Now().Add(cmp.Or(v.Patience, searchTime))
		}
	}
	return groups, nil
}

// partition puts the oldest pod of each group first, since a younger one may be too new to judge.
func (v *investigation) partition(pods []*corev1.Pod) [][]*corev1.Pod {
	groups := lo.PartitionBy(pods, func(pod *corev1.Pod) string {
		return fmt.Sprint(podcause.Shape(pod), otherWait(pod), v.failure(pod) != "")
	})
	for _, alike := range groups {
		slices.SortStableFunc(alike, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	}
	return groups
}

var figures = regexp.MustCompile(`has [^ ]+ ([^ ]+) free|to pod [^ ]+`)

// mergeAlike joins the groups of one workload whose answers differ only in what each pod has to itself: a DaemonSet's
// pod its node, and a StatefulSet's its claims, which are named after it.
func mergeAlike(groups []Group) []Group {
	likeness := func(g Group) string {
		e := g.Explanation
		if e.Workload == nil || !g.Stuck || g.FromEvents {
			return g.Namespace + "/" + g.Pods[0]
		}
		summary := strings.ReplaceAll(e.Summary, g.Pods[0], "")
		if node := g.node(); node != "" {
			summary = figures.ReplaceAllString(strings.ReplaceAll(summary, "node "+node, ""), "$1")
		}
		return fmt.Sprint(*e.Workload, e.Cause, summary)
	}
	return lo.Map(lo.PartitionBy(groups, likeness), func(alike []Group, _ int) Group {
		merged := alike[0]
		for _, g := range alike[1:] {
			merged.Pods, merged.pods = append(merged.Pods, g.Pods...), slices.Concat(merged.pods, g.pods)
		}
		if len(alike) > 1 && merged.node() != "" {
			merged.Nodes = lo.Map(alike, func(g Group, _ int) string { return g.node() })
		}
		return merged
	})
}

// node is the one that a DaemonSet's pod is stuck on, or "".
func (g Group) node() string {
	if first := lo.FirstOrEmpty(g.Explanation.Conflict); g.Explanation.Cause == podcause.CauseDaemonSet && first.Kind == "Node" {
		return first.Name
	}
	return ""
}

func (v *investigation) addTables(ctx context.Context, groups []*Group) (err error) {
	deadline := time.Now().Add(tableTime)
	for _, g := range groups {
		if !g.searched || time.Now().After(deadline) {
			continue
		}
		// The answer stands without its table.
		if g.NodePools, err = v.explainer.Funnels(ctx, g.pods[0]); snapshot.IsReadFailure(err) {
			return err
		}
	}
	return ctx.Err()
}
