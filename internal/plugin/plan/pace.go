package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	"github.com/plumbline/plumbline/internal/text"
)

// pace has an entry for each pool whose nodes may drift, by its budgets after the change.
func (s *scenario) pace(nodes []Node, now time.Time) []Pace {
	drifting := lo.Uniq(lo.FilterMap(nodes, func(node Node, _ int) (string, bool) {
		return node.NodePool, slices.ContainsFunc(node.Reasons, Reason.drifts) && node.Action != Delete && s.after.pools[node.NodePool] != nil
	}))
	return lo.Map(drifting, func(name string, _ int) Pace {
		pool := s.after.pools[name]
		initialized := lo.CountBy(s.claims, func(claim *karpv1.NodeClaim) bool {
			return apis.PoolName(claim) == name && apis.Holds(claim, karpv1.ConditionTypeInitialized)
		})
		allowance := budgets.Allowed(pool, initialized, karpv1.DisruptionReasonDrifted, now)
		message := allowance.Describe(now)
		if limit, limited := pool.Spec.Limits[resources.Node]; limited && pool.Spec.Replicas != nil && limit.Value() <= *pool.Spec.Replicas {
			message += ", but limits.nodes leaves no room for a replacement, so only under the gate TerminateFirstDrift"
		}
		return s.withOrder(Pace{NodePool: name, Allowance: allowance, Message: message}, pool, nodes)
	})
}

func (r Reason) drifts() bool {
	return r.Action == Replace || (r.Action == Unknown && r.Field != "spec.replicas")
}

// blocked returns what allows no eviction now from the nodes that go, the blocker of most nodes first. Whether that
// stalls them is for the rehearsal to say, and so is all about a PodDisruptionBudget that the input changes.
func (s *scenario) blocked(ctx context.Context, nodes []Node, others played) ([]Blocked, error) {
	if !slices.ContainsFunc(nodes, func(node Node) bool { return node.Action.Loses() }) {
		return nil, nil
	}
	if err := s.readWorkloads(ctx); err != nil {
		return nil, err
	}
	pdbs, err := pdb.NewLimits(ctx, s.snapshot)
	if err != nil {
		return nil, snapshot.ListError("PodDisruptionBudgets", err)
	}
	type key struct {
		budgets.Blocker
		overriddenAfter string
	}
	held := map[key][]string{}
	// A pod's annotation does not hold up its own controller.
	removed := lo.KeyBy(others.removed(), func(pod *corev1.Pod) budgets.Blocker {
		return budgets.Blocker{Kind: budgets.KindPod, Namespace: pod.Namespace, Name: pod.Name}
	})
	for i, claim := range s.claims {
		node := s.NodeOf(claim)
		if node == nil || !nodes[i].Action.Loses() {
			continue
		}
		for _, blocker := range budgets.Blockers(node, s.podsOf(claim), pdbs, s.snapshot.Clock.Now()) {
			if removed[blocker] != nil || blocker.Kind == budgets.KindPDB && lo.HasKey(others.PDBs, types.NamespacedName{Namespace: blocker.Namespace, Name: blocker.Name}) {
				continue
			}
			k := key{Blocker: blocker}
			if period, overridden := blocker.OverriddenAfter(claim); overridden {
				k.overriddenAfter = duration.HumanDuration(period)
			}
			// The annotation on a node stops only what Karpenter chooses to do.
			if blocker.Kind != diagnose.KindNode || nodes[i].Action != Delete {
				held[k] = append(held[k], node.Name)
			}
		}
	}
	blocked := lo.MapToSlice(held, func(k key, names []string) Blocked {
		message := fmt.Sprintf("%s, by %s.", lo.Ternary(len(names) == 1, names[0], text.Count(len(names), "node")), k.Blocker)
		if k.overriddenAfter != "" {
			message += fmt.Sprintf(" terminationGracePeriod overrides that: the pods are deleted within %s of the start of the drain.", k.overriddenAfter)
		}
		return Blocked{Blocker: k.Blocker, Nodes: names, OverriddenAfter: k.overriddenAfter, Message: message}
	})
	blocked = append(blocked, s.unusableBudgets(nodes)...)
	slices.SortFunc(blocked, func(a, b Blocked) int { return cmp.Or(len(b.Nodes)-len(a.Nodes), cmp.Compare(a.Message, b.Message)) })
	return blocked, nil
}

// unusableBudgets hold up every drift, since Karpenter reads all PodDisruptionBudgets before it picks any node.
func (s *scenario) unusableBudgets(nodes []Node) []Blocked {
	drifting := lo.FilterMap(nodes, func(node Node, _ int) (string, bool) {
		return node.Name, node.Name != "" && node.Action.Loses() && node.Action != Delete
	})
	return lo.FilterMap(s.snapshot.Unusable(&policyv1.PodDisruptionBudget{}), func(bad snapshot.Unusable, _ int) (Blocked, bool) {
		return Blocked{Blocker: budgets.Blocker{Kind: budgets.KindPDB, Namespace: bad.Namespace, Name: bad.Name}, Nodes: drifting,
			Message: fmt.Sprintf("%s, as Karpenter replaces none while %s.", text.Count(len(drifting), "node"), bad)}, len(drifting) > 0
	})
}
