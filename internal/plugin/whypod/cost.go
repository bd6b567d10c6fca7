package whypod

import (
	"context"

	"github.com/samber/lo"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/plan"
)

// price counts the nodes that a fix to a pool or a class would replace. It reports false for a fix that the API server
// would refuse. A fix whose cost cannot be worked out is kept, with a note.
func (v *investigation) price(ctx context.Context, fix podcause.Fix) (podcause.Fix, bool) {
	patches := lo.FilterMap(fix.Patches, func(p podcause.Patch, _ int) (plan.Patch, bool) {
		return plan.Patch{Kind: p.Kind, Name: p.Name, Merge: p.Merge}, p.Kind == plan.KindPool || p.Kind == plan.KindClass
	})
	if fix.Replaces != nil {
		// Only a person can make the edit. Any change to the user data replaces the same nodes.
		patches = append(patches, plan.Patch{Kind: fix.Replaces.Kind, Name: fix.Replaces.Name, Merge: []byte(`{"spec":{"userData":"# edited"}}`)})
	}
	if len(patches) == 0 {
		return fix, true
	}
	const what = "how many nodes a fix would replace"
	estimator, err := v.estimator()
	if v.note(what, err); err != nil {
		return fix, true
	}
	cost, err := estimator.OfPatches(ctx, patches...)
	if err == nil {
		fix.Cost, fix.ReplacedNodes = cost.Sentence(), lo.Ternary(cost.Unknown == 0, &cost.Replace, nil)
		return fix, true
	}
	// The fix is at fault only if the objects pass without it.
	_, err = estimator.OfPatches(ctx, lo.Map(patches, func(p plan.Patch, _ int) plan.Patch {
		return plan.Patch{Kind: p.Kind, Name: p.Name, Merge: []byte("{}")}
	})...)
	v.note(what, err)
	return fix, err != nil || fix.Replaces != nil
}
