package pod

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

const kindTaint kind = "taint"

var taintRule = rule{
	kind: kindTaint, side: sideOffered, step: StepTaints, cost: costOfTaint, cause: ifBlamed(CauseTaint),
	detail: func(p *problem, ctx context.Context, _ Cause, _ *finding) string {
		return lo.Ternary(p.isOthers(ctx), "Nothing shows that the pod is meant for that pool.", "")
	},
	constraints: func(p *problem, ctx context.Context) constraints {
		return lo.Map(p.untolerated(), func(taint corev1.Taint, _ int) *constraint { return p.taintConstraint(ctx, taint) })
	},
}

func (p *problem) taintConstraint(ctx context.Context, taint corev1.Taint) *constraint {
	i := slices.IndexFunc(p.pool.Spec.Template.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
	toleration, written := tolerationFor(taint)
	return &constraint{
		object: p.pool.object(), field: fmt.Sprintf("spec.template.spec.taints[%d]", i),
		fact:   taintFact{p.pool.Name, taint},
		impose: func(t *trial) { t.pool.Spec.Template.Spec.Taints = append(t.pool.Spec.Template.Spec.Taints, taint) },
		// The pod's topology counts only the domains of pools that it tolerates.
		lift: func(t *trial) { t.pod.Spec.Tolerations = append(slices.Clip(t.pod.Spec.Tolerations), toleration) },
		remedies: func(*solution) []remedy {
			if j := p.mistakenToleration(taint); j >= 0 {
				return []remedy{{text: fmt.Sprintf("Correct the pod's tolerations[%d] to %s.", j, written), likely: true,
					pod: func(pod *corev1.Pod) { pod.Spec.Tolerations[j] = toleration }}}
			}
			r := remedy{text: "Add the toleration " + written + " to the pod.", givesUp: adjusts,
				pod: func(pod *corev1.Pod) { pod.Spec.Tolerations = append(pod.Spec.Tolerations, toleration) }}
			if p.isOthers(ctx) {
				r.onlyIf, r.needsOwnPool = "NodePool "+p.pool.Name+" is meant for this pod", true
			}
			return []remedy{r}
		},
	}
}

// mistakenToleration returns the index of a toleration that was meant for a taint and is of use on no pool, or -1.
func (p *problem) mistakenToleration(taint corev1.Taint) int {
	taints := lo.FlatMap(p.pools, func(other *pool, _ int) []corev1.Taint { return other.Spec.Template.Spec.Taints })
	return slices.IndexFunc(p.pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Key == taint.Key || resembles(t.Key, taint.Key)) &&
			!slices.ContainsFunc(taints, func(other corev1.Taint) bool {
				return scheduling.Taints{other}.Tolerates([]corev1.Toleration{t}) == nil
			})
	})
}

// tolerationFor also returns the toleration as a user would write it.
func tolerationFor(taint corev1.Taint) (corev1.Toleration, string) {
	if taint.Value == "" {
		return corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect},
			fmt.Sprintf("{key: %s, operator: Exists, effect: %s}", taint.Key, taint.Effect)
	}
	return corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpEqual, Value: taint.Value, Effect: taint.Effect},
		fmt.Sprintf("{key: %s, value: %q, effect: %s}", taint.Key, taint.Value, taint.Effect)
}

type taintFact struct {
	pool  string
	taint corev1.Taint
}

func (f taintFact) statement(zoneMap) string {
	return fmt.Sprintf("NodePool %s has the taint %s, which the pod does not tolerate", f.pool, f.taint.ToString())
}
