package pod

import (
	"context"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

const mostFixes = 3

// A remedy is a proposed fix. Its edits are made on copies.
type remedy struct {
	text  string
	pod   func(*corev1.Pod)
	pools map[*pool]func(*karpv1.NodePool)
	class func(*awsv1.EC2NodeClass)
	// replaces is the class that a remedy with no edits asks to have changed, if that replaces its nodes.
	replaces *diagnose.Object
	// likely marks the repair of an evident mistake, and lastResort a change that defeats the pod's purpose.
	likely, lastResort bool
	// alongside keeps the constraint's next remedy on offer too. Otherwise that is only a fallback.
	alongside bool
}

func (r remedy) rank() int { return lo.Ternary(r.likely, -1, 0) + lo.Ternary(r.lastResort, 1, 0) }

// fixes returns remedies that hold up, starting with the constraints that are easiest to change.
func (p *problem) fixes(ctx context.Context, f *finding) []diagnose.Fix {
	var remedies []remedy
	for _, c := range slices.Backward(p.constraints) {
		if f.ways[c] == nil || c.remedies == nil || p.stopped(ctx) {
			continue
		}
		for _, r := range c.remedies(f.ways[c]) {
			if p.works(ctx, r, slices.Concat(f.remaining, p.assumed)) {
				if remedies = append(remedies, r); !r.alongside {
					break
				}
			}
		}
	}
	slices.SortStableFunc(remedies, func(a, b remedy) int { return a.rank() - b.rank() })
	return lo.Map(lo.Slice(remedies, 0, mostFixes), func(r remedy, _ int) diagnose.Fix {
		return diagnose.Fix{Text: lo.Ternary(r.pod != nil, p.inWorkload(r.text), r.text), Patches: p.patches(r), Rehashes: r.replaces}
	})
}

// works makes a remedy's edits on copies. They must be valid, take no running pod's place away, and get this pod a node
// once the remaining conflicts are lifted. A change to a class or to EC2 cannot be made here: for those it is enough
// that the scheduler found a node with the constraint lifted.
func (p *problem) works(ctx context.Context, r remedy, remaining constraints) bool {
	if r.pod == nil && r.pools == nil {
		return true
	}
	if p.stopped(ctx) {
		return false
	}
	pod, pools := edited(p.pod, r.pod), slices.Clone(p.pools)
	if r.pod != nil && !p.withinLimitRanges(ctx, pod) {
		return false
	}
	for i, old := range pools {
		if r.pools[old] == nil {
			continue
		}
		pools[i] = p.newPool(edited(old.NodePool, r.pools[old]), old.class, old.used)
		if pools[i].oversized != nil || !validPool(ctx, pools[i].NodePool) || p.displaces(ctx, old, pools[i]) {
			return false
		}
	}
	problems := p.problems(pod, pools)
	if len(remaining) > 0 {
		return slices.ContainsFunc(problems, func(again *problem) bool {
			return again.pool.Name == p.pool.Name && again.load(ctx) &&
				again.passes(ctx, lo.Reject(again.constraints, func(c *constraint, _ int) bool { return slices.ContainsFunc(remaining, c.sameAs) }))
		})
	}
	if _, fits := p.firstTaker(ctx, problems); fits {
		return true
	}
	// A pod that must be beside another can only go to a node that exists.
	return len(podspec.AffinityTerms(pod)) > 0 && p.existingNode(ctx, pod, "") != nil
}

// validPool adds, to Karpenter's own validation, the rules of its CRD that an edit of ours could break.
func validPool(ctx context.Context, nodePool *karpv1.NodePool) bool {
	return nodePool.RuntimeValidate(ctx) == nil && lo.EveryBy(nodePool.Spec.Template.Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool {
		return r.Operator != corev1.NodeSelectorOpIn || len(r.Values) >= max(1, lo.FromPtr(r.MinValues))
	})
}

// displaces reports whether a pod that runs in a pool could not return to it after an edit.
func (q *inquiry) displaces(ctx context.Context, before, after *pool) bool {
	if equality.Semantic.DeepEqual(before.Spec.Template, after.Spec.Template) {
		return false
	}
	suits := func(p *pool, pod *corev1.Pod) bool {
		return slices.ContainsFunc(podspec.Alternatives(pod), func(wants scheduling.Requirements) bool {
			return p.offers.IsCompatible(wants, scheduling.AllowUndefinedWellKnownLabels)
		})
	}
	return slices.ContainsFunc(q.nodes, func(node *state.StateNode) bool {
		return node.Labels()[karpv1.NodePoolLabelKey] == before.Name &&
			slices.ContainsFunc(q.podsOn(ctx, node), func(pod *corev1.Pod) bool { return !suits(after, pod) && suits(before, pod) })
	})
}

func (p *problem) patches(r remedy) []diagnose.Patch {
	var patches []diagnose.Patch
	add := func(object diagnose.Object, before, after client.Object) {
		patches = append(patches, p.patch(object, before, after))
	}
	if r.pod != nil {
		add(diagnose.Pod(p.pod), p.pod, edited(p.pod, r.pod))
	}
	for _, target := range p.pools {
		if edit := r.pools[target]; edit != nil {
			add(target.object(), target.NodePool, edited(target.NodePool, edit))
		}
	}
	if r.class != nil {
		add(p.pool.classObject(), p.pool.class, edited(p.pool.class, r.class))
	}
	return patches
}

func (q *inquiry) patch(object diagnose.Object, before, after client.Object) diagnose.Patch {
	merge, err := client.MergeFrom(before).Data(after)
	q.fail(err)
	return diagnose.Patch{Object: object, Merge: merge}
}

func edited[T interface{ DeepCopy() T }](original T, edit func(T)) T {
	changed := original.DeepCopy()
	if edit != nil {
		edit(changed)
	}
	return changed
}

func (p *problem) editPool(edit func(*karpv1.NodePool)) map[*pool]func(*karpv1.NodePool) {
	return map[*pool]func(*karpv1.NodePool){p.pool: edit}
}
