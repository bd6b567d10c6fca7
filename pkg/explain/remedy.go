package explain

import (
	"context"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const mostFixes = 3

// A remedy is a proposed fix. Its edits are made on copies.
type remedy struct {
	text  string
	pod   func(*corev1.Pod)
	pools map[*pool]func(*karpv1.NodePool)
	class func(*awsv1.EC2NodeClass)
	// likely marks the repair of an evident mistake, and lastResort a change that defeats the pod's purpose.
	likely, lastResort bool
	// alongside keeps the constraint's next remedy on offer too. Otherwise that is only a fallback.
	alongside bool
}

func (r remedy) rank() int { return lo.Ternary(r.likely, -1, 0) + lo.Ternary(r.lastResort, 1, 0) }

// fixes returns remedies that hold up, starting with the constraints that are easiest to change.
func (p *problem) fixes(ctx context.Context, f *finding) []Fix {
	var remedies []remedy
	for _, c := range slices.Backward(p.constraints) {
		if f.ways[c] == nil || c.remedies == nil {
			continue
		}
		for _, r := range c.remedies(f.ways[c]) {
			if p.works(ctx, r, f.remaining) {
				if remedies = append(remedies, r); !r.alongside {
					break
				}
			}
		}
	}
	slices.SortStableFunc(remedies, func(a, b remedy) int { return a.rank() - b.rank() })
	return lo.Map(lo.Slice(remedies, 0, mostFixes), func(r remedy, _ int) Fix { return Fix{r.text, p.patches(r)} })
}

// works makes a remedy's edits and asks again. A change to a class or to EC2 cannot be made here: for those, and when
// other conflicts remain, it is enough that the scheduler found a node with the constraint lifted.
func (p *problem) works(ctx context.Context, r remedy, remaining constraints) bool {
	if (r.pod == nil && r.pools == nil) || len(remaining) > 0 {
		return true
	}
	pod := edited(p.pod, r.pod)
	pools := lo.Map(p.pools, func(old *pool, _ int) *pool {
		if r.pools[old] == nil {
			return old
		}
		return newPool(edited(old.NodePool, r.pools[old]), old.class, old.used)
	})
	return slices.ContainsFunc(p.problems(pod, pools), func(again *problem) bool {
		return again.pool.Name == p.pool.Name && again.load(ctx) && again.passes(ctx, again.constraints)
	})
}

func (p *problem) patches(r remedy) []Patch {
	var patches []Patch
	add := func(object Object, before, after client.Object) {
		merge, err := client.MergeFrom(before).Data(after)
		p.fail(err)
		patches = append(patches, Patch{object, merge})
	}
	if r.pod != nil {
		add(p.podObject(), p.pod, edited(p.pod, r.pod))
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

func edited[T interface{ DeepCopy() T }](original T, edit func(T)) T {
	changed := original.DeepCopy()
	if edit != nil {
		edit(changed)
	}
	return changed
}
