package pod

import (
	"context"
	"fmt"
	"strings"

	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// shunsKarpenter is for a pod such as Karpenter's own. To lift its affinity would let Karpenter remove the node that it runs on.
func (q *inquiry) shunsKarpenter(ctx context.Context) Explanation {
	obstacle, groups := q.offUnmanagedNodes(ctx)
	add := "Add a node that suits it to a node group."
	if len(groups) > 0 {
		add = fmt.Sprintf("Add a node to %s.", text.Series(groups, 2, "or"))
	}
	if strings.Contains(podspec.Workload(q.pod).Name, "karpenter") {
		add += " Keep the node affinity: without it Karpenter could remove the node that it runs on."
	}
	e := Explanation{Cause: CauseNone, Fixes: []diagnose.Fix{{Text: add, Unrehearsed: notRehearsed("that node is not Karpenter's to launch")}},
		Summary: sentences("The pod asks for a node that Karpenter does not manage, so Karpenter leaves it alone.", obstacle)}
	if len(podspec.AntiAffinityTerms(q.pod))+len(podspec.SpreadKeys(q.pod)) > 0 {
		e.Fixes = append(e.Fixes, diagnose.Fix{Text: q.inWorkload("Run fewer replicas: they must keep apart.")})
	}
	return e
}

var keptOffBy = map[podspec.Filter]string{
	podspec.Room:               "there is no room on",
	podspec.Taints:             "a taint keeps it off",
	podspec.Ports:              "its host port is taken on",
	podspec.AntiAffinity:       "its anti-affinity keeps it off",
	podspec.OthersAntiAffinity: "another pod's anti-affinity keeps it off",
}

// offUnmanagedNodes says what keeps the pod off each node that it selects, and which node groups have such nodes.
func (q *inquiry) offUnmanagedNodes(ctx context.Context) (sentence string, groups []string) {
	needs, byFilter, selected := podspec.NeedsOf(q.pod, resources.RequestsForPods(q.pod)), map[podspec.Filter][]string{}, 0
	for _, node := range q.nodes {
		if node.Node == nil || !podspec.Selects(q.pod, node.Node) {
			continue
		}
		selected++
		if fit := needs.Fit(podspec.Host{Node: node.Node, Free: node.Available(), Pods: q.podsOn(ctx, node)}); fit.Answer == podspec.No {
			byFilter[fit.Filter] = append(byFilter[fit.Filter], node.Name())
		}
		if owner := q.ownerOf(node); owner.provider == ProviderNodeGroup && podspec.Tolerates(q.pod, node.Taints()) {
			groups = append(groups, owner.name)
		}
	}
	clauses := lo.FilterMap(sortedKeys(byFilter), func(filter podspec.Filter, _ int) (string, bool) {
		return keptOffBy[filter] + " " + text.Series(sorted(byFilter[filter]), 2, "and"), keptOffBy[filter] != ""
	})
	switch {
	case selected == 0:
		return "No such node has the labels that it selects.", nil
	case len(clauses) == 0:
		return "", sorted(groups)
	}
	return fmt.Sprintf("It selects %s: %s.", text.Count(selected, "such node"), text.Series(clauses, len(clauses), "and")), sorted(groups)
}
