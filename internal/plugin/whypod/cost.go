package whypod

import (
	"context"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose"
)

// price counts the nodes that a fix to a pool or a class would replace. It reports false for a fix that the API server
// would refuse. A fix whose cost cannot be worked out is kept, with a note.
func (v *investigation) price(ctx context.Context, fix diagnose.Fix) (diagnose.Fix, bool) {
	unchanged := diagnose.Fix{Rehashes: fix.Rehashes, Patches: lo.FilterMap(fix.Patches, func(p diagnose.Patch, _ int) (diagnose.Patch, bool) {
		return diagnose.Patch{Object: p.Object, Merge: []byte("{}")}, p.Kind == diagnose.KindPool || p.Kind == diagnose.KindClass
	})}
	if len(unchanged.Patches) == 0 && fix.Rehashes == nil {
		return fix, true
	}
	const what = "how many nodes a fix would replace"
	estimator, err := v.estimator()
	if v.note(what, err); err != nil {
		return fix, true
	}
	cost, err := estimator.Of(ctx, fix)
	if err == nil {
		if fix.Cost = cost.Sentence(); cost.Unknown == 0 {
			fix.ReplacedNodes = &cost.Replace
		}
		return fix, true
	}
	// The fix is at fault only if the objects pass without it.
	_, err = estimator.Of(ctx, unchanged)
	v.note(what, err)
	return fix, err != nil
}
