package nodetemplate

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

// Divergence is [Differences], but for a claim that is older than its Node, as one restored from a backup is.
// Where the Node has taken a later edit, and so agrees with the pool, the claim is wrong and the Node is right.
func Divergence(s Subject) []Difference {
	differences := Differences(s.Claim, s.Node)
	if len(differences) == 0 {
		return nil
	}
	current, _ := recordOf(s.Claim)
	if apis.TemplateRevisionOf(s.Node) <= current.Revision {
		return differences
	}
	unlikePool := changed(fieldsOf(s.Pool), fields{Labels: s.Node.Labels, Taints: s.Node.Spec.Taints})
	return lo.Filter(differences, func(d Difference, _ int) bool {
		if d.Effect != "" {
			return slices.Contains(unlikePool.Taints, taintName(d.taint()))
		}
		return slices.Contains(unlikePool.Labels, d.Key) || wellKnown(d.Key) || constrains(s.Pool.Spec.Template.Spec.Requirements, d.Key)
	})
}

// Withheld is a repair that could cost a pod.
type Withheld struct {
	Difference
	Harm Harm
}

// Repairable sorts differences into those that can be undone together with no harm, and the rest.
func Repairable(s Subject, differences []Difference) (safe []Difference, withheld []Withheld) {
	// One key can make up for another, as a taint keeps off the DaemonSet that a label attracts.
	if HarmOf(s, Restore(s.Node, differences)) == nil {
		return differences, nil
	}
	for _, d := range differences {
		if harm := HarmOf(s, Restore(s.Node, append(slices.Clip(safe), d))); harm != nil {
			withheld = append(withheld, Withheld{d, *harm})
		} else {
			safe = append(safe, d)
		}
	}
	return safe, withheld
}

// Restore returns the node with the differences undone.
func Restore(node *corev1.Node, differences []Difference) *corev1.Node {
	node = node.DeepCopy()
	for _, d := range differences {
		if d.Effect == "" {
			node.Labels = lo.Assign(node.Labels, map[string]string{d.Key: d.Want})
		} else {
			node.Spec.Taints = setTaint(node.Spec.Taints, d.taint())
		}
	}
	return node
}
