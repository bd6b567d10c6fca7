package whynode

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/fixes"
)

// untangleBudgets is for two PodDisruptionBudgets on one pod. It offers to delete one only if the other selects all its pods.
func (c *cluster) untangleBudgets(ctx context.Context, m *fleetNode, a *Answer) {
	for i, r := range a.Reasons {
		if r.Cause != nodecause.PodDisruptionBudget || r.Field != "spec.selector" {
			continue
		}
		all, _ := snapshot.All[policyv1.PodDisruptionBudget](ctx, c.Snapshot) // They have been read.
		own, found := lo.Find(all, func(b *policyv1.PodDisruptionBudget) bool { return b.Namespace == r.Namespace && b.Name == r.Name })
		if !found {
			continue
		}
		shared := selectedBy(own, m.Pods)
		pair := lo.Filter(all, func(b *policyv1.PodDisruptionBudget, _ int) bool { return len(selectedBy(b, shared)) > 0 })
		if len(pair) != 2 {
			continue
		}
		if spare, kept := spareOf(pair, lo.Flatten(lo.Values(c.podsOn))); spare != nil {
			object := diagnose.Object{Kind: budgets.KindPDB, Namespace: spare.Namespace, Name: spare.Name}
			words := fmt.Sprintf("Keep one budget for these pods: delete %s, also from the chart or the operator that makes it. %s selects all of its pods, and still protects them.", object, kept.Name)
			if kept.Status.DisruptionsAllowed == 0 {
				words += " That one allows no eviction now, so the node then waits for it."
			}
			a.Fixes = append(a.Fixes, Fix{Reasons: []int{i}, Fix: diagnose.Fix{Text: words, Commands: []string{fixes.Delete(object)}, Unrehearsed: "Not rehearsed: a rehearsal deletes no PodDisruptionBudget."}})
		}
	}
}

// spareOf would rather keep a budget that allows an eviction, then the stricter, and then the older.
func spareOf(pair []*policyv1.PodDisruptionBudget, pods []*corev1.Pod) (spare, kept *policyv1.PodDisruptionBudget) {
	slices.SortFunc(pair, func(a, b *policyv1.PodDisruptionBudget) int {
		ours, theirs := a.Status.DisruptionsAllowed, b.Status.DisruptionsAllowed
		return cmp.Or(cmp.Compare(min(theirs, 1), min(ours, 1)), cmp.Compare(ours, theirs), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	for i, kept := range pair {
		if spare := pair[1-i]; lo.Every(selectedBy(kept, pods), selectedBy(spare, pods)) {
			return spare, kept
		}
	}
	return nil, nil
}

func selectedBy(budget *policyv1.PodDisruptionBudget, pods []*corev1.Pod) []*corev1.Pod {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	return lo.Filter(pods, func(pod *corev1.Pod, _ int) bool {
		return err == nil && pod.Namespace == budget.Namespace && selector.Matches(labels.Set(pod.Labels))
	})
}
