package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/manifest/admission"
	"github.com/plumbline/plumbline/internal/plugin/manifest/apply"
	"github.com/plumbline/plumbline/internal/settings"
)

// Estimator says how many nodes fixes replace, with no need of instance types. It serves any number of them from one snapshot, and is not safe for concurrent use.
type Estimator struct {
	fleet *fleet
	gates []settings.Gates
}

// NewEstimator reads pools, classes, NodeClaims and Nodes. Pods and DaemonSets are read if an edit may go in place.
func NewEstimator(ctx context.Context, view *snapshot.Snapshot, controller running.Controller) (*Estimator, error) {
	f, err := readFleet(ctx, view)
	return &Estimator{fleet: f, gates: controller.PossibleGates()}, err
}

// Of returns what a fix costs. A patch for another kind than NodePool or EC2NodeClass costs nothing.
// It fails if the API server would refuse a patch.
func (e *Estimator) Of(ctx context.Context, fix diagnose.Fix) (diagnose.Cost, error) {
	edits, err := e.fleet.editsFor(ctx, fix)
	if err != nil {
		return diagnose.Cost{}, err
	}
	nodes, err := e.fleet.judgeUnder(ctx, e.gates, edits, e.fleet.claimsOf(edits...))
	return costOf(nodes), err
}

func costOf(nodes []Node) diagnose.Cost {
	summary := summarize(lo.Reject(nodes, func(node Node, _ int) bool { return node.Already }))
	return diagnose.Cost{Replace: summary.Replace + summary.Delete, Edit: summary.Edit, Unknown: summary.Unknown}
}

// editsFor returns what a fix does to pools and classes.
func (f *fleet) editsFor(ctx context.Context, fix diagnose.Fix) ([]*edit, error) {
	patches := fix.Patches
	if class := fix.Rehashes; class != nil {
		// Only a person can make the edit, and one change to the hash replaces the same nodes as any other.
		patches = append(slices.Clip(patches), diagnose.Patch{Object: *class, Merge: []byte(`{"spec":{"tags":{"plumbline/any-change":""}}}`)})
	}
	stored, err := Stored(ctx, fix.Creates, patches, func(object diagnose.Object) map[string]any { return f.stored[object] }, diagnose.KindPool, diagnose.KindClass)
	if err != nil {
		return nil, err
	}
	return lo.MapErr(stored, func(content map[string]any, _ int) (*edit, error) { return f.newEdit(content) })
}

// ErrRefused means that the API server would not take a part of a fix.
var ErrRefused = errors.New("the API server would refuse it")

// Stored returns the objects of some of Karpenter's kinds as the API server would store them, once they are created
// and patched. live returns nil for an object that the cluster lacks.
func Stored(ctx context.Context, creates []diagnose.Creation, patches []diagnose.Patch, live func(diagnose.Object) map[string]any, kinds ...string) ([]map[string]any, error) {
	var order []diagnose.Object
	stored := map[diagnose.Object]map[string]any{}
	// A new object is its manifest, merged into nothing.
	steps := lo.Map(creates, func(c diagnose.Creation, _ int) diagnose.Patch {
		return diagnose.Patch{Object: c.Object, Merge: c.Manifest}
	})
	for i, step := range append(steps, patches...) {
		if !slices.Contains(kinds, step.Kind) {
			continue
		}
		before, known := stored[step.Object]
		if !known {
			before, order = live(step.Object), append(order, step.Object)
		}
		if isNew := i < len(creates); isNew != (before == nil) {
			return nil, fmt.Errorf("%w: %s %s", ErrRefused, step.Object, lo.Ternary(isNew, "exists already", "does not exist"))
		}
		content, err := apply.Patch(lo.CoalesceMapOrEmpty(before), step.Merge)
		if err != nil {
			return nil, fmt.Errorf("%w: %s: %w", ErrRefused, step.Object, err)
		}
		result := admission.Admit(ctx, content, before)
		if len(result.Refusals) > 0 {
			// The cluster's CRD may be another than the plugin's. The fix is at fault only if the object passes without it.
			if before != nil && len(admission.Admit(ctx, before, before).Refusals) > 0 {
				return nil, fmt.Errorf("%s is not valid as it stands: %s", step.Object, wordRefusal(result.Refusals[0]))
			}
			return nil, fmt.Errorf("%w: %s: %s", ErrRefused, step.Object, wordRefusal(result.Refusals[0]))
		}
		stored[step.Object] = result.Object
	}
	return lo.Map(order, func(object diagnose.Object, _ int) map[string]any { return stored[object] }), nil
}

// claimsOf returns the claims that were launched from the edited pools and classes.
func (f *fleet) claimsOf(edits ...*edit) []*karpv1.NodeClaim {
	return lo.Filter(f.claims, func(claim *karpv1.NodeClaim, _ int) bool {
		return lo.SomeBy(edits, func(e *edit) bool {
			return e.Object == diagnose.Pool(apis.PoolName(claim)) || e.Object == diagnose.Class(apis.ClassNamedBy(claim.Spec.NodeClassRef))
		})
	})
}

// Swap returns a verdict for each node, were the controller exchanged for one with other features and nothing else changed.
func Swap(ctx context.Context, view *snapshot.Snapshot, from, to settings.Gates) ([]Node, error) {
	f, err := readFleet(ctx, view)
	if err != nil {
		return nil, err
	}
	return f.newScenario(from, to, nil).judge(ctx, f.claims)
}
